_target_: caml.replay.Wary
name: wary
