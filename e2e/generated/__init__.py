"""Random documents and commands from a seed, for comparing Ballast with real MongoDB."""
