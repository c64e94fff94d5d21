"""A fine-tuning run: `preparing` sets up a `Course`, and a loop feeds it through a `Tuner`."""
