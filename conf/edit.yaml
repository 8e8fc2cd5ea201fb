defaults:
  - command
  - _self_
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

run: ??? # the directory of a run on photos or text
output: ??? # a new run directory
# The edits, in the order in which they are made.
rename: null # '{old:new,other:new}'; classes that get the same name are merged
relabel: null # examples with their right labels, in the form of the training data
delete_examples: null # a file, a directory, a table of texts, or a [list,of,them]
delete_classes: null # a name, or a [list,of,them]
class_level: null # which level of directories is the class, as dataset.class_level
# For a table of texts, as in training.
dataset:
  label: null
  text: null
  delimiter: null
  encoding: null
  header_line: null
  multiline: null
  missing: null

hydra:
  run:
    dir: .
  help:
    template: |
      Correct a run's classes or examples: caml-edit run=RUN_FOLDER output=NEW_FOLDER [rename=…]

      $CONFIG
