"""Engines advance one shared training state over a run of batches. They know PyTorch, and never Mitsuba.

All engines compute the same steps, and differ only in speed. Read state.py, base.py and eager.py first, then losses.py
and optimizers.py. compiled.py, cpu/ and cuda/ are the faster engines, and choice.py picks one. docs/performance.md
explains how they work.
"""
