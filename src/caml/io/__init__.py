"""Decoding of files and frames."""
