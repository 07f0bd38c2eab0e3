"""What runs a model: PyTorch and Dr.Jit. Also the way back, from a researcher's module to a graph."""
