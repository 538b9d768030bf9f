"""The compiled CPU path: convolution + ReLU + 2x2 max-pool as one Numba op, and networks made of such blocks."""
