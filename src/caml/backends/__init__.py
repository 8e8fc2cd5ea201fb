"""Gradient steps, by autograd or by the fused kernel, and the CPU convolution kernels."""
