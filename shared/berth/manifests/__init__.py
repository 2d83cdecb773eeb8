"""Turns users' documents into the objects that a cluster would hold once they were applied."""

from berth.manifests.reading import Manifests, read_manifests

__all__ = ["Manifests", "read_manifests"]
