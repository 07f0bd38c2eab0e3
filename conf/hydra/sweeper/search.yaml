# An Optuna study; hydra/sweeper=optuna on the command line means this too. Needs the `optuna` extra.
defaults:
  - optuna

n_trials: 30 # TPE draws the first 10 at random, and learns only from then on
n_jobs: 1 # trials that are drawn together; with hydra/launcher=parallel, set it to the workers
max_failure_rate: 1.0 # Hydra applies it to each such group, so with any less one diverged trial ends the study
