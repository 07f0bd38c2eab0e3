"""The speed benchmark: every way of training, side by side in one run."""
