"""Training: the problem, the loop, exact gradients and many processes."""
