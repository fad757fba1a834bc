"""Figures, pages and exported files, for any analysis. Each space has a module that draws it."""
