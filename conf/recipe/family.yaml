# In place of the defaults in train.yaml, for a family.
model: {width: 48, depth: 4, activation: smelu}
optimizer: {lr: 0.01}
