"""Presets, files and Python objects in; a probed `Material` out. This package knows Mitsuba, and never PyTorch."""
