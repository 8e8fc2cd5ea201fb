_target_: caml.replay.Oldest
name: oldest
