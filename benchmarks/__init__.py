"""Speed, as ratios taken in one run: python -m benchmarks [PART ...]."""
