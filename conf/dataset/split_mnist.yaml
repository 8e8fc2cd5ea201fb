_target_: caml.data.Mnist
name: split_mnist
shift: class
tasks: 5
samples_per_task: 1000
