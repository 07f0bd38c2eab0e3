# In place of the defaults in train.yaml, for a material with only delta lobes, whose network is never run.
model: {width: 1, depth: 1}
