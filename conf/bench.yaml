defaults:
  - bench_schema
  - command
  - _self_

form: full # or quick (a smoke test), or ladder (what `make gpu-check` runs)
parts: [ladder, scaling, losses]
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
