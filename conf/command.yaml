# What every command shares. Hydra itself writes nothing into a run's folder, so it cannot overwrite an older run.
defaults:
  - _self_
  - override hydra/job_logging: none

hydra:
  output_subdir: null
  callbacks:
    folder_check:
      _target_: pipeline.command.FolderCheck
  job:
    chdir: false
  run:
    dir: .
  help:
    template: |
      ${hydra.help.header}
      Settings, changed with key=value (docs/config.md explains each):

      $CONFIG
