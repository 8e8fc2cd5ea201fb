defaults:
  - command
  - _self_
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

run: ??? # a stream learner's run folder
inputs: ??? # an image, a folder, an .npz file with x, a table, or a [list,of,them]
output: predictions.csv
task: null # counted from 0, for learners with a network for each task
keep: null # a table's column, or a [list,of,them], to write beside each prediction
probabilities: false # add a column for each class
coverage: null # for regression: add intervals that hold this fraction of the targets, such as 0.9
as_next: false # predict each row as the one that follows the run's latest label
# For a table: what settles an ambiguous file, as in training.
dataset:
  label: null # only evaluating reads it
  text: null # for a run on text: the columns, if they have other names
  delimiter: null
  decimal: null
  date_format: null
  encoding: null
  header_line: null
  multiline: null
  missing: null

hydra:
  run:
    dir: .
  help:
    template: |
      Label inputs: caml-predict run=RUN_FOLDER inputs=FILE_OR_FOLDER [output=FILE.csv]

      $CONFIG
