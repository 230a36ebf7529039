"""Filtering, joining and ranking ragged sets."""
