"""The commands: their arguments, and the terminal."""
