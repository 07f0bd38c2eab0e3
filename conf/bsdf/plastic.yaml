type: roughplastic
distribution: ggx
alpha: 0.1
diffuse_reflectance: [0.2, 0.25, 0.7]
int_ior: 1.49
