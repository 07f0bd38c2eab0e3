# On top of object.yaml, for a textured object.
texture: {channels: 4, latents: baked}
