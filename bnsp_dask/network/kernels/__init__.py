"""The collapsed Gibbs sampler, on arrays and numbers."""
