_target_: caml.learners.Online
name: online
