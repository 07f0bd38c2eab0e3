# A thick, milky slab, in which light is scattered dozens of times.
type: layered
coat: {type: roughdielectric, distribution: ggx, alpha: 0.2, int_ior: 1.45, ext_ior: 1.0}
optical_depth: 5.0
albedo: [0.995, 0.96, 0.75]
g: 0.2
base: {type: diffuse, reflectance: 0.4}
