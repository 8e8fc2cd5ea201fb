_target_: caml.models.SmallEncoder
name: conv_small
