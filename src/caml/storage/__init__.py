"""Run directories, checkpoints, provenance and migrations."""
