_target_: caml.learners.TwoSpeed
name: two_speed
