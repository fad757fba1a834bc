"""Runs that join several analyses."""
