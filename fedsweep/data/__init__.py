"""Datasets, partitions, and who holds which samples."""
