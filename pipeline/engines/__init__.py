"""Engines advance one shared training state over a run of batches. They know PyTorch, and never Mitsuba."""
