# In place of the defaults in train.yaml, for a material from the RGL database. Its f·cos does not vanish at the
# horizon. Each sample is used eight times, because it costs as much to draw as to train on.
model: {activation: smelu, horizon: 0.25}
optimizer: {lr: 0.02, beta2: 0.98, warmup_steps: 1000, refresh_interval: 10}
sampling: {reuse: 8}
steps: 24000
