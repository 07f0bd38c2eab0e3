# @package _global_
# NBRDF (Sztrajman et al. 2021). This is our reading of the paper, and not the authors' code.
#
# It departs from the paper in these ways:
# - The output is exp(y), where the paper has exp(y) - 1, and it covers colours outside sRGB.
# - An isotropic material's half vector has no y, so that input and its 21 weights are left out.
# - The samples and the optimizer are the trainer's. The paper takes Adam, and angles that are uniform.
applies_to: [uniform]
model:
  inputs: rusinkiewicz # the half vector and the difference vector
  width: 21
  depth: 2
  activation: relu
  horizon: 0.0
sampling:
  exposure: 0.01 # This makes log_l1 the paper's loss, |ln(1 + p) - ln(1 + t)|.
calibrate: false # That is no part of the method.
