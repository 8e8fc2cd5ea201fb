# Made for MNIST Rotations: it uses the knowledge that the tasks differ by rotation.
name: rotations
rotation: 90.0
shift: 0.05
stretch: 0.2
elastic: 0.015
dropout: 0.1
