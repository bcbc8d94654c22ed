"""Learning a model from data: starting values, EM, gradients and restarts."""
