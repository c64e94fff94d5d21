"""One reader for each container. A reader only says where the columns are: it returns a `Log`."""
