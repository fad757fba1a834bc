"""Simulated data with a known truth, and the demo."""
