# A smooth, cloudy blue glaze over white clay.
type: layered
coat: {type: dielectric, int_ior: 1.55, ext_ior: 1.0}
optical_depth: 1.2
albedo: [0.45, 0.75, 0.97]
g: 0.5
base: {type: diffuse, reflectance: [0.85, 0.82, 0.75]}
