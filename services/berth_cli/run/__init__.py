"""One module a service, each with the `berth run` command of its name."""
