"""strategy-agent: turns strategies into one node's PIDs, for Gthulhu to poll. Internal."""
