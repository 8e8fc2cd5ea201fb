_target_: caml.models.CNN
name: cnn
