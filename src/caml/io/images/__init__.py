"""Listing and decoding image files."""
