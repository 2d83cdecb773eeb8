"""NUMA zones and CPU clock frequencies: a role for each node, and one for the cluster. Internal."""
