_target_: torch.optim.AdamW
name: adamw
