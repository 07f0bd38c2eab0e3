# In place of the defaults in train.yaml, for a collection.
model: {width: 44, activation: smelu}
optimizer: {lr: 0.015}
steps: 64000
