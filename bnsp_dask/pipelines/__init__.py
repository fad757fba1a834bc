"""Pipeline files: a cohort and its analyses, run as one."""
