"""Presets beyond the five in `experiment/`. Each folder is on Hydra's search path."""
