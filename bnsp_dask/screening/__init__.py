"""Genome-wide screens: every variant of a file against every voxel of a cohort."""
