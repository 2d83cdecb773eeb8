"""Checks an export file, and reads its blocks."""

import hashlib
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import msgspec

from berth.errors import InputError
from berth.events.batch import Batch
from berth.past.export_format import DIGEST_BYTES, FIRST_LINE, MAGIC, OFFSET_BYTES, Block, Contents

_READ_BYTES = 2**20
_UNPACKED_BYTES_MAX = 2**30


class ExportReader:
    def __init__(self, path: Path) -> None:
        self._path = path
        with self._open() as file:
            self._check_version(file.readline(len(FIRST_LINE) + 8))
            end = self._check_digest(file) - OFFSET_BYTES
            file.seek(end)
            offset = min(int.from_bytes(file.read(OFFSET_BYTES)), end)
            text = _unpack(file, offset, end - offset)
            self.contents = msgspec.json.decode(text, type=Contents)

    def read(self, block: Block) -> list[Batch]:
        with self._open() as file:
            packed = _unpack(file, block.offset, block.size_bytes)
            return msgspec.msgpack.decode(packed, type=list[Batch])

    @contextmanager
    def _open(self) -> Iterator[BinaryIO]:
        try:
            with self._path.open("rb") as file:
                yield file
        except OSError as error:
            raise InputError(f"{self._path}: {(error.strerror or str(error)).lower()}") from error
        except (zlib.error, msgspec.DecodeError) as error:
            raise InputError(f"{self._path} is damaged: {error}") from error

    def _check_version(self, line: bytes) -> None:
        if not line:
            raise InputError(f"{self._path} is empty")
        if FIRST_LINE.startswith(line):
            return
        version = line.removeprefix(MAGIC).removesuffix(b"\n")
        if line.startswith(MAGIC) and version.isdigit():
            raise InputError(
                f"{self._path} is an export of version {version.decode()}, which this Berth "
                "cannot read: upgrade Berth"
            )
        raise InputError(f"{self._path} is not a file that `berth export` wrote")

    def _check_digest(self, file: BinaryIO) -> int:
        """Returns where the digest begins."""
        end = file.seek(0, 2) - DIGEST_BYTES
        digest = hashlib.sha256()
        file.seek(0)
        for offset in range(0, end, _READ_BYTES):
            digest.update(file.read(min(_READ_BYTES, end - offset)))
        if file.read() != digest.digest():
            raise InputError(f"{self._path} was cut short or altered: its checksum does not match")
        return end


def _unpack(file: BinaryIO, offset: int, size_bytes: int) -> bytes:
    file.seek(offset)
    return zlib.decompressobj().decompress(file.read(size_bytes), _UNPACKED_BYTES_MAX)
