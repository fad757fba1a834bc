"""Voxelwise Bayesian model averaging (Azadeh et al. 2016)."""
