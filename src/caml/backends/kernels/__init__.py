"""Faster convolutions and batch norm for float32 networks on a CPU with AVX2."""
