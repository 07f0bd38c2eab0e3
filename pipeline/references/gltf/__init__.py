"""The `gltf` plugin: the material of the glTF 2.0 specification, appendix B, and of its extensions."""
