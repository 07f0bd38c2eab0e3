type: roughdielectric
distribution: ggx
alpha: 0.15
int_ior: 1.5
ext_ior: 1.0
