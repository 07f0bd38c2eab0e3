"""What MaterialX's and glTF's materials are both made of: lobes, images, and the BSDF plugin that mixes the lobes."""
