"""Talks to the Kubernetes API server, in raw bytes."""
