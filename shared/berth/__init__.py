"""Berth's library. `berth.client` is public; every other module is internal."""
