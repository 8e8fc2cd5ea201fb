# What the commands share: Hydra writes no logs or config copies of its own.
hydra:
  output_subdir: null
  job:
    chdir: false
  help:
    footer: "Hydra's own options: --hydra-help"
