_target_: caml.data.TextFiles
name: text
