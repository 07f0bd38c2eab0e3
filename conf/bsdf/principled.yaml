type: principled
base_color: [0.7, 0.1, 0.1]
metallic: 0.2
roughness: 0.4
specular: 0.5
clearcoat: 1.0
clearcoat_gloss: 0.7
sheen: 0.5
