_target_: caml.models.PaperEncoder
name: conv_paper
