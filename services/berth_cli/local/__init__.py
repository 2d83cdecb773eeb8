"""Berth and the servers that it needs, as processes on this machine."""
