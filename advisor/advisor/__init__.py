"""Measure which offline-to-online recipe suits a checkpoint and a dataset, then run it."""
