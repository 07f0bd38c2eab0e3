defaults:
  - render_schema
  - command
  - _self_

run: null # a run's folder or a model file, shown in the preview scene
material: null # a preset or a file to compare with, for a model file that has left its run
scene: null # or a scene that pipeline.convert wrote, shown beside its source; or a glTF asset
out: null # where the images go; by default beside the run or the scene
parameters: {} # values for the scene's $names: +parameters.integrator=path
height: 256 # in pixels
spp: 128 # samples for each pixel
variant: auto
threads: auto

hydra:
  help:
    header: |
      Render the reference and the network side by side, and tell the fit's error from noise.

        python -m pipeline.render run=DIR
        python -m pipeline.render scene=DIR/scene.xml
