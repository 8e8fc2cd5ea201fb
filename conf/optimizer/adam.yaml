_target_: torch.optim.Adam
name: adam
