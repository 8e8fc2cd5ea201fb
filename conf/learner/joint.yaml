_target_: caml.learners.Joint
name: joint
