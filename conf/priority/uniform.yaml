_target_: caml.replay.Uniform
name: uniform
