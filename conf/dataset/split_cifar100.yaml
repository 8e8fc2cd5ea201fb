_target_: caml.data.Cifar100
name: split_cifar100
