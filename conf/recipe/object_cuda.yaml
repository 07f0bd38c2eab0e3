# On top of object.yaml, on a GPU, where a step costs its launches and tracing is quick.
optimizer: {refresh_interval: 5}
sampling: {reuse: 1}
batch_size: 16384
steps: 3000
