"""Describing and exporting stores."""
