"""MongoDB 8.0's recorded answers, and their runner."""
