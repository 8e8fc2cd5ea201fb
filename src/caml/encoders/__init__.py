"""Frozen encoders in front of a stream learner, and their feature cache."""
