defaults:
  - report_schema
  - command
  - _self_

runs: null # a folder with runs in it, at any depth
out: null # where the report's files go; by default that folder
threads: auto

hydra:
  help:
    header: |
      Compare runs: the settings that differ, quality, speed and failures, as tables (terminal, CSV, LaTeX) and plots.

        python -m pipeline.report runs=DIR
