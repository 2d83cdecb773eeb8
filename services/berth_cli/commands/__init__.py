"""One module a command. A module's docstring is its line in `berth --help`."""
