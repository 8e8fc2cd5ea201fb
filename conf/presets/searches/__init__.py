"""The searches behind the presets, all on the validation split."""
