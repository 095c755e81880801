"""Faster forms of batch norm, pooling and convolution, for training on a CPU."""
