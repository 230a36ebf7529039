"""Thresholding. docs/proofs/gaps.md has its proof."""
