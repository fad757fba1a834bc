"""Users' files in; NIfTI and TSV out."""
