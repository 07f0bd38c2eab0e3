"""A training run: its loop, its checkpoints, and what comes before and after."""
