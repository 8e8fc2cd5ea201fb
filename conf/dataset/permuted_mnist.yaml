_target_: caml.data.Mnist
name: permuted_mnist
shift: permutation
samples_per_task: 1000
