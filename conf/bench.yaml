defaults:
  - bench_schema
  - command
  - _self_

form: full # or quick (a smoke test), or ladder (what `make gpu-check` runs)
parts: [ladder, scaling, losses, commands]
material: null # a measured file, for `commands` to time its sampling and its way to quality
variant: auto
threads: auto # the most that `scaling` tries; the ladder is always on one

hydra:
  run:
    dir: outputs/${now:%Y-%m-%d_%H-%M-%S_%f}_bench
  help:
    header: |
      Time every way of training side by side. Run it with nothing else running.

        python -m pipeline.bench
        python -m pipeline.bench form=quick
