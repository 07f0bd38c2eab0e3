# On top of cuda.yaml, for a textured material. Each launch is one step of the latents.
optimizer: {lr: 0.009}
sampling: {steps_per_launch: 25}
steps: 10000
