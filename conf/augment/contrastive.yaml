# After the second view of SCR (Mai et al., 2021): a crop of at least a fifth of the area, enlarged.
name: contrastive
zoom: 0.55
flip: true
colour: 0.4
greyscale: 0.2
arriving: true
