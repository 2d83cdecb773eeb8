"""The api: the history, the live events and the feeds, over HTTP. Its Python is internal."""
