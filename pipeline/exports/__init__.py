"""A model in another language. This package needs neither Mitsuba nor PyTorch."""
