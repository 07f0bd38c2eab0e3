defaults:
  - bench_schema
  - command
  - _self_

form: full # `quick` is a smoke test, and `ladder` is the short form that `make gpu-check` runs.
parts: [ladder, scaling, losses, commands, renders] # The tables to measure.
rendered: null # The presets, files, folders of maps or `fibres` that `renders` times. By default, five presets and that.
material: null # A measured file. `commands` times its sampling, and races NBRDF's recipe on it.
nbrdf: null # NBRDF's published .h5 fit of that material. Its log error becomes the goal of the race.
variant: auto
threads: auto # The most threads that `scaling` tries. The ladder always uses one.

hydra:
  run:
    dir: outputs/${now:%Y-%m-%d_%H-%M-%S_%f}_bench
  help:
    header: |
      Time every method of training side by side. Run it with nothing else running.

        python -m pipeline.bench
        python -m pipeline.bench form=quick
