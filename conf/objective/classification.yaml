_target_: caml.objectives.Classification
name: classification
