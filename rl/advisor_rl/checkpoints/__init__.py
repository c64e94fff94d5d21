"""Reading other libraries' checkpoints into one description, and writing our own."""
