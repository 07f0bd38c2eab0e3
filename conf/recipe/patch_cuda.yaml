# On top of texture_cuda.yaml, for a patch. It takes the CPU's steps, with four times the paths in each.
optimizer: {lr: 0.01, refresh_interval: 20} # At its width, SOAP's bases are refreshed in PyTorch, which is slow.
sampling: {steps_per_launch: 50}
steps: 15000
