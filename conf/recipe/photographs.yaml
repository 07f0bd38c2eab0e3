# On top of texture.yaml, for photographs of a flat sample.
loss: by_level
model: {width: 64}
texture: {channels: 16}
sampling: {reuse: 2}
steps: 16000
