"""From whatever the user has to a probed `Material`. This package knows Mitsuba, and never PyTorch."""
