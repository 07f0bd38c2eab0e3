# On top of a material's other recipes, on a GPU. A step costs its launches there, so it takes fewer and larger ones.
model: {activation: smelu}
optimizer: {refresh_interval: 5}
sampling: {reuse: 1}
batch_size: 8192
steps: 12000
