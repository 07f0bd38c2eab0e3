# On top of noisy.yaml, for a reference a few of whose estimates carry much of the light.
sampling: {repeats: 16}
