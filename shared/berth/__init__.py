"""Berth's library. `berth.client` and `berth.plugins` are public; the rest is internal."""
