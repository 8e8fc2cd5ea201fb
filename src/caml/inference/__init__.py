"""A trained run: prediction, calibration, novelty and export."""
