"""The engine, run on users' files with no cluster."""
