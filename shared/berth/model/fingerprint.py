"""The digest by which a topology report says which pods it covers."""

from collections.abc import Iterable

from xxhash import xxh64_hexdigest, xxh64_intdigest


def pod_fingerprint(pods: Iterable[tuple[str, str]]) -> str:
    """Of (namespace, name) pairs in any order, as node-feature-discovery computes it."""
    hashes = sorted(
        xxh64_intdigest(name.encode(), seed=xxh64_intdigest(namespace.encode()))
        for namespace, name in pods
    )
    return "pfp0v001" + xxh64_hexdigest(b"".join(each.to_bytes(8, "little") for each in hashes))
