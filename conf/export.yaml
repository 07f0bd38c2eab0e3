defaults:
  - export_schema
  - command
  - _self_

run: null # a run's folder, or a model file
to: null # c, glsl, hlsl, wgsl, onnx or web
out: null # a folder; by default export/ in the run's
name: neural # of the files, and the start of each function's name

hydra:
  help:
    header: |
      Write a fit as source code, an ONNX graph, or a page that opens in a browser.

        python -m pipeline.export run=DIR to=glsl out=DIR
