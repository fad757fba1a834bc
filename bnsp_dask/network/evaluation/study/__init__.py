"""Simulation studies: fitting data with a known truth."""
