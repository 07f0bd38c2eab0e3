# In place of the defaults in train.yaml, for a uniform material on a GPU, where a step costs its launches.
model: {activation: smelu}
optimizer: {refresh_interval: 5, beta2: 0.99, warmup_steps: 100}
sampling: {reuse: 1}
batch_size: 16384
steps: 3000
