_target_: my_parts.Agreeing
name: agreeing
lr: 0.03
entries: 10
