defaults:
  - export_schema
  - command
  - _self_

run: null # a run's folder, or a model file
scene: null # in place of run, for to=gltf or to=mitsuba: a converted scene
to: null # c, glsl, hlsl, wgsl, onnx, web, three, gltf or mitsuba
out: null # a folder; by default export/ in the run's, or beside the scene
name: neural # of the files, and the start of each function's name; for to=mitsuba, the BSDF's type
goal:
  psnr: 40.0 # for to=gltf: in dB from the network. A standard material that reaches it ships alone
  pixels: 2048 # that a unit of uv spans in the pictures where this is measured
networks: auto # for to=gltf: auto ships those that the goal needs; or all, or none

hydra:
  help:
    header: |
      Write a fit as source code, an ONNX graph, a glTF asset, a page, or a native Mitsuba plugin.

        python -m pipeline.export run=DIR to=glsl out=DIR
        python -m pipeline.export scene=DIR/scene.xml to=mitsuba out=DIR
