"""Training data: points, directions, targets and inputs from one Dr.Jit kernel, and the one hand-off to PyTorch."""
