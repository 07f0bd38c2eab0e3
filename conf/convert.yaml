defaults:
  - train # its settings apply to each material
  - convert_schema
  - _self_

scene: null # a Mitsuba XML file
out: null # the folder of the new scene.xml
parameters: {} # values for the scene's $names: +parameters.integrator=path
keep: [] # ids of materials to leave as they are
all: false # also convert what a network cannot improve on (mirrors, clear glass, black), and poor fits

hydra:
  run:
    dir: .
  help:
    header: |
      Fit every material of a scene that can be fitted, and write a scene that renders with the networks.

        python -m pipeline.convert scene=FILE out=DIR
