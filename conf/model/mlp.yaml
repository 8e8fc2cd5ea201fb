_target_: caml.models.MLP
name: mlp
