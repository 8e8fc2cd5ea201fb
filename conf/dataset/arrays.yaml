_target_: caml.data.Arrays
name: arrays
