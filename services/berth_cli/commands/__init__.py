"""One module a command. Each imports heavy code only when run, so `--help` stays quick."""
