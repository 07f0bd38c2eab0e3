type: roughconductor
material: Au
distribution: ggx
alpha_u: 0.05
alpha_v: 0.3
