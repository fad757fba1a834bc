"""The sampler in which each edge has its own variance: the paper's, and the Bayesian rivals'."""
