# On top of noisy.yaml, for a reference most of whose estimates are nearly zero.
sampling: {repeats: 16}
