defaults:
  - command
  - _self_
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

runs: ??? # the folder below which the runs are
output: null # null: the folder report/ inside it
baseline: null # a learner's name or a group's label; null: mer, caml (uniform), maml or online
columns: null # such as [ra,bti,difference,p]; null: all
methods: null # the learners or groups to show, in order, such as [er,caml]; null: all
names: null # what each of the methods is shown as, such as [ER,CAML (ours)]
percent: false # whether accuracies are shown in percent
spread: ci95 # over seeds: ci95, the 95% interval, or sd, the standard deviation

hydra:
  run:
    dir: .
  help:
    template: |
      Compare runs: caml-report runs=FOLDER [output=FOLDER] [baseline=LEARNER] [columns=[NAME,…]]

      $CONFIG
