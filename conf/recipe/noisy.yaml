# In place of the defaults in train.yaml, for a reference whose values are random estimates.
loss: unbiased
model: {activation: smelu}
optimizer: {lr: 0.007}
sampling: {repeats: 1}
