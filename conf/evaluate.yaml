defaults:
  - evaluate_schema
  - command
  - _self_

run: null # a run's folder
variant: auto

hydra:
  help:
    header: |
      Score a run against its material, and draw its lobes, albedo and a shaded sphere into the run's folder.

        python -m pipeline.evaluate run=DIR
