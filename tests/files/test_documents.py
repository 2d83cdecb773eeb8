import pytest

from berth.errors import InputError
from berth.files.documents import parse_documents
from berth.files.sources import read_documents

POD = "kind: Pod\nmetadata:\n  name: a\n"
BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))

READINGS = {
    "scalars keep their spelling": (
        "{cpu: 0.5, version: 1.10, on: true, id: 010, day: 2026-01-02}",
        [{"cpu": "0.5", "version": "1.10", "on": "true", "id": "010", "day": "2026-01-02"}],
    ),
    "so do JSON's": (
        '{"v": 1.10, "n": 1e3, "b": [true]}',
        [{"v": "1.10", "n": "1e3", "b": ["true"]}],
    ),
    "nulls go, but a quoted one stays": (
        "a: ~\nb:\nc: 'null'\nd: [null]",
        [{"c": "null", "d": []}],
    ),
    "a label with no value is empty": ("labels:\n  worker:\n", [{"labels": {"worker": ""}}]),
    "empty documents are passed over": ("---\n---\n# note\n---\na: 1\n---\n", [{"a": "1"}]),
    "own keys win over merged ones, and earlier sources over later": (
        "a: &a {x: 1, y: 1}\nb: &b {y: 2, z: 2}\nc: {x: 3, <<: [*a, *b]}",
        [
            {
                "a": {"x": "1", "y": "1"},
                "b": {"y": "2", "z": "2"},
                "c": {"x": "3", "y": "1", "z": "2"},
            }
        ],
    ),
    "a key may be repeated with the same value": ("a: 1\na: 1", [{"a": "1"}]),
    "JSON objects may follow one another": ('{"a": 1}\n{\n\t"a": 2}', [{"a": "1"}, {"a": "2"}]),
    "an array is unpacked": ('[{"a": 1}, {"a": 2}]', [{"a": "1"}, {"a": "2"}]),
    "a List is unpacked": ("kind: List\nitems: [{kind: Pod}]", [{"kind": "Pod"}]),
    "a typed list gives its items their kind": (
        "{kind: NodeList, apiVersion: v1, items: [{}]}",
        [{"kind": "Node", "apiVersion": "v1"}],
    ),
}

REFUSALS = {
    "a missing separator": (POD + POD.replace(": a", ": b"), r"f:1: .*'metadata'.*`---` missing"),
    "a tab": ("a:\n\tb: 1", "f:2: .*tabs"),
    "a Helm template": ("name: {{ .Values.name }}", "f:1: .*template"),
    "a Markdown fence": ("```yaml\na: 1\n```", "f:1: .*Markdown"),
    "a JavaScript comment": ("// nodes\n{}", "// comment"),
    "JSON that is cut short": ('{"a":\n [1,', "f:2: not valid JSON"),
    "an alias inside its own anchor": ("a: &a [*a]", r"\*a has no anchor"),
    "aliases that multiply without end": (BOMB, "aliases repeat"),
    "endless nesting": ("[" * 100_000, "nested"),
    "binary data": ("\x7fELF\x02\x01", "control characters"),
}


@pytest.mark.parametrize("name", READINGS)
def test_reads(name):
    text, expected = READINGS[name]
    assert [document.content for document in parse_documents(text, "f")] == expected


@pytest.mark.parametrize("name", REFUSALS)
def test_refuses(name):
    text, message = REFUSALS[name]
    with pytest.raises(InputError, match=message):
        list(parse_documents(text, "f"))


SAVED = {
    "with a byte-order mark": POD.encode("utf-8-sig"),
    "with CRLF": POD.replace("\n", "\r\n").encode(),
    "as UTF-16": POD.encode("utf-16"),
    "as big-endian UTF-16 with no mark": POD.encode("utf-16-be"),
    "with a Latin-1 comment": ("# café\n" + POD).encode("latin-1"),
    "with non-breaking spaces": POD.replace(" ", "\xa0").encode(),
}


@pytest.mark.parametrize("name", SAVED)
def test_a_file_reads_alike_when_saved(name, tmp_path):
    (tmp_path / "pod.yaml").write_bytes(SAVED[name])
    (document,) = read_documents([str(tmp_path / "pod.yaml")])
    assert document.content == {"kind": "Pod", "metadata": {"name": "a"}}


def test_a_folder_is_read_in_name_order_without_hidden_or_other_files(tmp_path):
    for name in ("b.yml", "a/c.JSON", ".git/d.yaml", "README.md"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(f'{{"kind": "{name}"}}')
    assert [found.kind for found in read_documents([str(tmp_path)])] == ["a/c.JSON", "b.yml"]
