defaults:
  - command
  - _self_
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

run: ??? # a stream learner's run folder
output: model.onnx

hydra:
  run:
    dir: .
  help:
    template: |
      Write a run as one ONNX file: caml-export run=RUN_FOLDER [output=FILE.onnx]

      $CONFIG
