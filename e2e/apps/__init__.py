"""Kafka applications in four languages, which the end-to-end tests run. harness/apps.py builds them."""
