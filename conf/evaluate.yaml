defaults:
  - predict
  - _self_

output: evaluation.json
class_level: null # which level of folders is the class, as dataset.class_level

hydra:
  help:
    template: |
      Score a run on labelled data: caml-evaluate run=RUN_FOLDER inputs=FILE_OR_FOLDER [output=FILE.json]

      $CONFIG
