# In place of the defaults in train.yaml, for a textured material.
model: {width: 48, activation: smelu}
texture: {stratified: true}
optimizer: {lr: 0.007}
steps: 40000
batch_size: 1024
