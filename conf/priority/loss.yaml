_target_: caml.replay.Loss
name: loss
