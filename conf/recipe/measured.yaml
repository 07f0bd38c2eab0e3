# In place of the defaults in train.yaml, for a material from the RGL database.
model: {activation: smelu}
sampling: {reuse: 4}
steps: 26000
