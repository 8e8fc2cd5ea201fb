_target_: caml.data.Mnist
name: rotated_mnist_sample
sample: true
