# @package _global_
# Real-Time Neural Appearance Models (Zeltner et al. 2024). pipeline/methods/nvidia.py has the networks, and says where
# they depart from the paper. It has no parallax, and so takes no patch.
applies_to: [uniform, textured]
model:
  _target_: pipeline.methods.nvidia.Decoder
  inputs: directions
encoder:
  _target_: pipeline.methods.nvidia.mlp
texture:
  channels: 8
loss: pipeline.methods.nvidia.cube_root_l1
optimizer:
  lr: 0.01
sampling:
  reuse: 1
steps: 4000
batch_size: 2048
calibrate: false # That is no part of the method.
