_target_: my_parts.TanhNet
name: tanh_net
hidden: 64
