"""Takes in files of results, and counts each result once."""
