"""The plugins, one a file. `berth.engine.registry` lists them."""
