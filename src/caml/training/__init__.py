"""The stream loop, its protocols, and the Lightning Trainer that drives it."""
