"""All that makes a `Rule` run: reading it, compiling it, and the loops that play it."""
