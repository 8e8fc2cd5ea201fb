_target_: caml.objectives.Regression
name: regression
