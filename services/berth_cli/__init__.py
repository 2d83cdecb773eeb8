"""The `berth` command. Its commands and flags are public; its Python names are internal."""
