"""The methods that decide after every pull or two."""
