defaults:
  - report_schema
  - command
  - _self_

runs: null # a folder with runs in it, at any depth
out: null # where report.csv and report.png go; by default that folder
threads: auto

hydra:
  help:
    header: |
      Compare runs: the settings that differ, quality, speed and failures, as a table, a CSV file and a plot.

        python -m pipeline.report runs=DIR
