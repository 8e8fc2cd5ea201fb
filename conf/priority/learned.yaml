_target_: caml.replay.Learned
name: learned
