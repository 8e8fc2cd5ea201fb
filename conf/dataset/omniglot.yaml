_target_: caml.data.Omniglot
name: omniglot
