# On top of texture_cuda.yaml, for photographs. At their width, SOAP's bases are refreshed in PyTorch, which takes longer.
optimizer: {refresh_interval: 10}
steps: 2500
