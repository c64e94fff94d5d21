"""Arrays of returns in, statistics out."""
