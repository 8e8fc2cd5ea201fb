_target_: caml.learners.ER
name: er_ace
masking: true
