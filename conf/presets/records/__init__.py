"""The best settings found, and their ablations."""
