# In place of the defaults in train.yaml, for photographs of an object. A batch has 64 rows for each pixel.
loss: by_pixel
model: {activation: smelu}
optimizer: {lr: 0.007, refresh_interval: 10}
sampling: {reuse: 2}
batch_size: 2048
steps: 12000
