"""Each limit on files is passed by a command that runs under the caps."""

import json
import zlib
from pathlib import Path

import pytest

from berth.errors import InputError
from berth.files.documents import parse_documents
from berth.files.limits import DEPTH_MAX, FILE_BYTES_MAX
from tests.fuzz.targets import sealed
from tests.limits.caps import MEMORY_BYTES, MIB, refusal_of


def deployment(replicas, containers=1):
    spec = {"containers": [{"name": f"c{n}", "image": "i"} for n in range(containers)]}
    head = {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "web"}}
    return json.dumps(head | {"spec": {"replicas": replicas, "template": {"spec": spec}}})


def anchors(first, count, width):
    """Each is a list that repeats the one before it."""
    lines = (f"a{n + 1}: &a{n + 1} [{f'*a{n},' * width}]" for n in range(count))
    return "\n".join([f"a0: &a0 {first}", *lines])


TOO_DEEP = "nested more than 200 levels deep, the limit"
TOO_REPEATED = "aliases repeat over 20,000,000 values, the limit"
FILES = {
    "YAML nesting": ("a: " + "[" * 1_000_000, TOO_DEEP),
    "JSON nesting": ('{"a":' * 1_000_000, TOO_DEEP),
    "aliases of aliases": (anchors("x", 30, 10), TOO_REPEATED),
    "aliases of a long string": (anchors("x" * MIB, 5, 10), TOO_REPEATED),
    "replicas": (deployment(2_000_000_000), "over 150,000 pods"),
    "replicas of a huge template": (deployment(100_000, 10_000), "over 1 GiB of objects"),
}


@pytest.mark.parametrize("name", FILES)
def test_a_file_past_a_limit(name, tmp_path):
    text, words = FILES[name]
    (file := tmp_path / "file").write_text(text)
    refusal = refusal_of("simulate", file)
    assert words in refusal
    assert str(file) in refusal


NESTINGS = {
    "YAML": lambda depth: "a: " + "[" * (depth - 1) + "]" * (depth - 1),
    "JSON": lambda depth: '{"[[\\"[":' * depth + "1" + "}" * depth,
    "aliases": lambda depth: anchors("x", depth - 1, 1),
}


@pytest.mark.parametrize("name", NESTINGS)
def test_the_limit_on_nesting_is_exact(name):
    assert len(list(parse_documents(NESTINGS[name](DEPTH_MAX), "f"))) == 1
    with pytest.raises(InputError, match=TOO_DEEP):
        list(parse_documents(NESTINGS[name](DEPTH_MAX + 1), "f"))


def test_a_file_that_is_too_large_is_not_read(tmp_path):
    with (file := tmp_path / "sparse.yaml").open("wb") as sparse:
        sparse.truncate(FILE_BYTES_MAX + 1)
    assert f"{file}: larger than 1 GiB, the limit" in refusal_of("simulate", file)


def test_input_with_no_end():
    with Path("/dev/zero").open("rb") as zeros:
        refusal = refusal_of("simulate", "-", stdin=zeros, memory_bytes=2 * MEMORY_BYTES)
    assert "standard input: larger than 1 GiB, the limit" in refusal


def test_an_export_that_unpacks_to_gigabytes(tmp_path):
    packer = zlib.compressobj()
    first, again = (packer.compress(bytes(MIB)) + packer.flush(zlib.Z_FULL_FLUSH) for _ in "12")
    (file := tmp_path / "export").write_bytes(sealed([], first + again * 8000))
    assert "unpacks to over 512 MiB, the limit" in refusal_of("replay", "--from", file)
