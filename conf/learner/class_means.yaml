_target_: caml.learners.ClassMeans
name: class_means
