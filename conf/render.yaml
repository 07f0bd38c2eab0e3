defaults:
  - render_schema
  - command
  - _self_

run: null # a run's folder or a model file; or, for one figure of several, a list of those or a sweep's folder
material: null # a preset or a file to compare with, for a model file that has left its run
scene: null # or a scene that pipeline.convert wrote, shown beside its source; or a glTF asset
out: null # where the images go; by default beside the run or the scene
parameters: {} # values for the scene's $names: +parameters.integrator=path
height: 256 # in pixels
spp: 128 # samples for each pixel
seconds: null # gives each picture of a figure this much time, in place of spp
reference_spp: null # of a figure's reference; by default 16 times the most that another picture has
labels: null # the titles of a figure's methods, from left to right: labels=[Ours,NBRDF]
variant: auto
threads: auto

hydra:
  help:
    header: |
      Render the reference and the network side by side, and tell the fit's error from noise.

        python -m pipeline.render run=DIR
        python -m pipeline.render run=[A,B,C] seconds=1
        python -m pipeline.render scene=DIR/scene.xml
