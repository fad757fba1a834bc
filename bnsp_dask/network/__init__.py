"""Network regression (Guha and Rodriguez 2020)."""
