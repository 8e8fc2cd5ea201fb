_target_: caml.replay.Newest
name: newest
