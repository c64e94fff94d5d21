"""One module a format: each maps a library's keys onto `Actor` and `Network`."""
