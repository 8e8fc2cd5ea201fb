_target_: caml.data.Mnist
name: rotated_mnist
shift: rotation
sample: false
tasks: 20
samples_per_task: 10
split: test
benchmark_seed: 0
