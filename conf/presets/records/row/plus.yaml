# @package _global_
# The experiment's learner, unchanged.
{}
