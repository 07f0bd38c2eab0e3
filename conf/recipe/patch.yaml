# On top of texture.yaml, for a patch of real geometry.
model: {width: 64, horizon: 0.25}
texture: {channels: 12}
optimizer: {lr: 0.01}
steps: 15000
batch_size: 2048
