"""demo-nodes: simulated kubelets and a changing workload. No container ever runs. Internal."""
