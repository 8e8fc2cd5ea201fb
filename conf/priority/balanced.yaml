_target_: caml.replay.Balanced
name: balanced
