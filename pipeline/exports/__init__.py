"""A model in another language. It needs no Mitsuba, and PyTorch only to fit a shader's environment lobes."""
