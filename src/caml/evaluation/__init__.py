"""Metrics, statistics and evaluation callbacks."""
