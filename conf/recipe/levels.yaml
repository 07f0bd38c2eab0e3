# Beside texture.yaml, for a texture whose values are exact. Its coarser levels are means, which may hide glints.
loss: by_level
texture: {focus: 0.7}
