# @package _global_
# At most 675 weights for an isotropic material, the size of NBRDF's network.
model:
  width: 18
  depth: 2
