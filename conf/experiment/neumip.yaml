# @package _global_
# NeuMIP (Kuznetsov et al. 2021). pipeline/methods/neumip.py has the network, and says where it departs from the paper.
applies_to: [uniform, textured, patch]
model:
  _target_: pipeline.methods.neumip.NeuMip
  inputs: directions
  horizon: 0.25
texture:
  latents: none
optimizer:
  lr: 0.015
  table_lr: 0.3
steps: 3000
batch_size: 4096
calibrate: false # That is no part of the method.
