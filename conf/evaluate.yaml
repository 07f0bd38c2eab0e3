defaults:
  - evaluate_schema
  - command
  - _self_

# The results go into the run's folder, or NAME-results beside a model file.
run: null # a run's folder, or a model file
material: null # a preset or a file to compare with, for a model file that has left its run
variant: auto
threads: auto

hydra:
  help:
    header: |
      Score a run against its material, and draw its lobes, albedo and a shaded sphere into the run's folder.

        python -m pipeline.evaluate run=DIR
