name: adam
lr: 0.01
beta1: 0.9
beta2: 0.999
schedule: linear # down to zero; or cosine, constant
warmup_steps: 100
refresh_interval: 20 # only SOAP uses it
