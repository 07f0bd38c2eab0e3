"""The model as data: its inputs, its graph, its sampling lobes and its file. This package knows only NumPy."""
