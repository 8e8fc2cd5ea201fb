_target_: caml.learners.ER
name: er
