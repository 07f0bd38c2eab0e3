# @package _global_
# The minimal workload, for timing: wi is the normal, and wo is the network's only input.
defaults:
  - override /optimizer: adam

workload: slice
model:
  width: 32
  depth: 2
loss: relative_l2
optimizer:
  lr: 0.01
  schedule: constant
  warmup_steps: 0
steps: 1000
batch_size: 1024
log_interval: 100
