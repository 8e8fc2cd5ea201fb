_target_: caml.replay.Dynamic
name: dynamic
