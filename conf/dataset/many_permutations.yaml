_target_: caml.data.Mnist
name: many_permutations
shift: permutation
tasks: 100
samples_per_task: 200
