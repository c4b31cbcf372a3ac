"""Measures Ballast beside Apache Kafka and MongoDB."""
