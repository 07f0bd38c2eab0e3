# On top of photographs.yaml, on a GPU, where a step costs its launches. Each launch is one step of the latents.
optimizer: {refresh_interval: 5}
sampling: {steps_per_launch: 25, reuse: 1}
batch_size: 8192
steps: 5000
