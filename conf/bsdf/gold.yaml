type: roughconductor
material: Au
distribution: ggx
alpha: 0.1
