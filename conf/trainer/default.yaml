accelerator: cpu # or cuda, mps, auto
devices: 1
