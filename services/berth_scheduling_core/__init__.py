"""scheduling-core: the queue and the log round the engine. Internal."""
