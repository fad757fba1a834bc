"""Repeated k-fold cross-validation on a cohort."""
