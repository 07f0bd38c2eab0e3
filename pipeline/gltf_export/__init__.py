"""`to=gltf`: one .glb with the closest standard material for each fit, and the network where that is not enough."""
