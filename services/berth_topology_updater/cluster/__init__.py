"""The cluster role."""
