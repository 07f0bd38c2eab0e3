type: diffuse
reflectance: [0.2, 0.25, 0.7]
