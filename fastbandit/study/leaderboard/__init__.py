"""A study that ships with the library, and ranks every algorithm that applies."""
