_target_: my_parts.Uncertain
name: uncertain
temperature: 0.3
