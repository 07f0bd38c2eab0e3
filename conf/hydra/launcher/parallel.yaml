# A sweep's jobs side by side on this machine. Needs the `joblib` extra.
defaults:
  - joblib

n_jobs: -1 # one for each core; with GPUs, set it to their number
batch_size: 1
