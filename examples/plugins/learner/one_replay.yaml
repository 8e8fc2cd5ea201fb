_target_: my_parts.OneReplay
name: one_replay
lr: 0.03
