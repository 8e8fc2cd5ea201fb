_target_: caml.learners.DERPlusPlus
name: derpp
