_target_: caml.learners.TaskInput
name: task_input
