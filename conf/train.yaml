# A part's settings and their defaults are the arguments of its class; `--cfg job` prints them.
# The general ones are in caml/config/schema.py.
defaults:
  - general
  - _self_
  - dataset: rotated_mnist_sample
  - objective: classification
  - model: mlp
  - priority: dynamic
  - augment: none
  - optimizer: sgd
  - metric: []
  - trainer: default
  - learner: caml
  - experiment: null
  - row: null
  - command
  - override hydra/launcher: joblib
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

hydra:
  searchpath: # more choices for experiment= and row=
    - pkg://caml.conf.presets.papers
    - pkg://caml.conf.presets.baselines
    - pkg://caml.conf.presets.records
    - pkg://caml.conf.presets.searches
  run:
    dir: outputs/${now:%Y-%m-%d}/${now:%H-%M-%S-%f}
  sweep:
    dir: outputs/${now:%Y-%m-%d}/${now:%H-%M-%S-%f}-sweep
    subdir: . # a job names its own folder, from its settings
  callbacks:
    summary:
      _target_: caml.cli.sweep_summary.SweepSummary
      launch: ${now:%Y%m%d%H%M%S%f} # tells apart sweeps that share a folder
      swept: [] # the sweep fills in the settings that vary
  help:
    header: |
      Train a continual learner, or with -m a sweep of them. The presets to start from:

        experiment=photos dataset.path=FOLDER                     your own photos
        experiment=tables dataset.path=FILE dataset.label=COLUMN  your own table in time order
        experiment=text dataset.path=FILE dataset.label=COLUMN    your own text
        -m experiment=table1                                      the CAML paper's main table
        experiment=omniglot_cpu                                   a meta-learned encoder
        experiment=er_cifar                                       replay on Split CIFAR-100
