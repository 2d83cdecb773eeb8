"""Simulated kubelets and a changing workload, for the demo cluster. No container ever runs."""
