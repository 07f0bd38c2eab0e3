# On top of texture.yaml, for a material whose lobes lie about several shading normals. Each takes two bytes.
texture: {channels: 16, focus: 0.0}
model: {width: 64}
steps: 32000
