# Assumes nothing of how a stream shifts.
name: mild
shift: 0.1
stretch: 0.15
