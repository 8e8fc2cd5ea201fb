_target_: caml.backends.muon.Muon
name: muon
