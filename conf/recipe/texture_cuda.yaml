# On top of cuda.yaml, for a textured material. Each launch is one step of the latents.
optimizer: {lr: 0.012}
sampling: {steps_per_launch: 20}
steps: 4000
