"""Judging network regression beside its competitors: by cross-validation, and by simulation."""
