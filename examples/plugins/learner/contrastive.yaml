_target_: my_parts.Contrastive
name: contrastive
lr: 0.03
temperature: 0.1
