"""What `berth strategy` talks to: the cluster's ConfigMap, and a node's agent."""
