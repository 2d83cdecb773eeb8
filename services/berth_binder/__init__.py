"""binder: every write to a pod, each on the strength of a logged decision. Internal."""
