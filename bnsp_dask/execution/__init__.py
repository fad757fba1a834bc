"""Clusters, seeds and the resumable task runner."""
