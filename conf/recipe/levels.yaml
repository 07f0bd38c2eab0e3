# Beside texture.yaml, for a texture whose values are exact. Its coarser levels are means, which may hide glints.
loss: by_level
sampling: {reuse: 2} # A mean takes longer to draw than to train on.
texture: {focus: 0.7}
