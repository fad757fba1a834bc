"""Compiling kernels, their vectors, variates and linear algebra; diagnostics; q-values."""
