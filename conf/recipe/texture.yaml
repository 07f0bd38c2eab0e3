# In place of the defaults in train.yaml, for a textured material.
model: {width: 48, activation: smelu}
optimizer: {lr: 0.01}
steps: 16000
batch_size: 2048
