"""node-watcher: logs nodes, pods and whatever else the plugins read. Internal."""
