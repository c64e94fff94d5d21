"""Datasets, checkpoints, environments, agents and the online loop."""
