# On top of texture_cuda.yaml, for a patch. At its width, SOAP's bases are refreshed in PyTorch, which takes longer.
optimizer: {lr: 0.012, refresh_interval: 10}
steps: 6000
