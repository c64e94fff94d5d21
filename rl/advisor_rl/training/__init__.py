"""Online training: replay, the learner, and the one loop."""
