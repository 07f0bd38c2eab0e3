# Red-tinted lacquer over rough aluminium.
type: layered
coat: {type: roughdielectric, distribution: ggx, alpha: 0.04, int_ior: 1.5, ext_ior: 1.0}
optical_depth: [0.03, 0.9, 1.1]
base: {type: roughconductor, distribution: ggx, material: Al, alpha: 0.2}
