"""How large and how deep a user's file may be."""

FILE_BYTES_MAX = 2**30
DEPTH_MAX = 200
TOO_DEEP = f"nested more than {DEPTH_MAX} levels deep, the limit"
ALIASED_VALUES_MAX = 20_000_000
"""Aliases of aliases can make a few lines stand for billions of values."""
CHARACTERS_PER_VALUE = 16
"""A long string counts as several values when an alias repeats it."""
