"""The node role: scans the kubelet into a NodeResourceTopology, and never touches the log."""
