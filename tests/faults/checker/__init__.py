"""Judges the seven promises from Kubernetes, NATS and Postgres. It imports nothing of Berth."""
