"""One algorithm a file. `catalogue` knows them by the names used in commands and files."""
