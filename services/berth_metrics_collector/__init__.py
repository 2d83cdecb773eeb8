"""Logs what each node is measured to use."""
