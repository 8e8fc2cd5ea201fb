# For small photos: slight warps, mirror images and changes of colour, arriving images too.
name: photos
rotation: 8.0
shift: 0.12
stretch: 0.12
flip: true
colour: 0.25
arriving: true
