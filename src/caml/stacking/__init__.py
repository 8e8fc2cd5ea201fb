"""The experts of `learner=stacking`, and what combines them. They learn in NumPy and Numba."""
