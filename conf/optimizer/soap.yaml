# Adam in the eigenbasis of Shampoo's preconditioner (Vyas et al. 2024).
name: soap
lr: 0.025
table_lr: null # of the grids and embeddings in a network of your own, where it is 0.6 unless you set it
beta1: 0.95
beta2: 0.99
schedule: linear # down to zero; or cosine, constant
warmup_steps: 100
refresh_interval: 20 # steps between updates of the eigenbasis
