# On top of noisy.yaml, for a reference that only scatters rays. Each ray fills two rows.
loss: contrastive
batch_size: 2048
