"""Other learners on MNIST, with their published settings."""
