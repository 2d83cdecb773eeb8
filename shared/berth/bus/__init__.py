"""The log, the leases and the feed, on NATS JetStream."""
