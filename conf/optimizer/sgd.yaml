_target_: torch.optim.SGD
name: sgd
