name: adam
lr: 0.01
table_lr: null # of the grids and embeddings in a network of your own, where it is 0.6 unless you set it
beta1: 0.9
beta2: 0.999
schedule: linear # down to zero; or cosine, constant
warmup_steps: 100
refresh_interval: 20 # only SOAP uses it
