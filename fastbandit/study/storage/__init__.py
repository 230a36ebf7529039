"""A study's folder, and the files in it."""
