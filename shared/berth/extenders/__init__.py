"""Calls HTTP extenders, in either dialect, and trusts nothing that they answer."""
