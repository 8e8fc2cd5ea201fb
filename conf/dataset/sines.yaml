_target_: caml.data.Sines
name: sines
