"""The fault suite: docs/faults.md describes it."""
