_target_: caml.data.TableFile
name: table
