worst_task:
  _target_: my_parts.WorstTask
