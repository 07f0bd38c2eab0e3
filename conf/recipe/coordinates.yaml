# On top of the others, for texture.latents=none. A step in eager PyTorch repays its overhead only with a large batch.
steps: 8000
batch_size: 4096
sampling: {reuse: 1}
texture: {focus: 0.0}
