"""Finds the bytes of a zip archive's members, so that they can be read in any order."""

import io
import struct
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO

from ._stored import PIECE_BYTES


class Window(io.RawIOBase):
    """A part of a file, as a file of its own."""

    def __init__(self, file: BinaryIO, start: int, size: int) -> None:
        self._file, self._start, self._size, self._at = file, start, size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._at = max(0, offset + (0, self._at, self._size)[whence])
        return self._at

    def readinto(self, buffer: Any) -> int:
        self._file.seek(self._start + self._at)
        count: int = self._file.readinto(memoryview(buffer)[: max(0, self._size - self._at)])  # type: ignore[attr-defined]
        self._at += count
        return count


@contextmanager
def naming_damage(path: str) -> Iterator[None]:
    try:
        yield
    except (zipfile.BadZipFile, zlib.error, struct.error, EOFError, UnicodeDecodeError) as cause:
        raise ValueError(f"'{path}' is truncated or damaged ({cause}): fetch or save it again") from cause
    except (NotImplementedError, RuntimeError) as cause:  # For encryption, and unknown kinds of compression.
        raise ValueError(f"'{path}' cannot be unpacked: {cause}") from cause


def start_of(file: Any, member: zipfile.ZipInfo) -> int:
    """Only a member's own header says how much padding precedes its data."""
    file.seek(max(0, member.header_offset))
    signature, name_size, extra_size = struct.unpack("<4s22xHH", file.read(30))
    if signature != b"PK\x03\x04" or member.header_offset < 0:
        raise zipfile.BadZipFile(f"'{member.filename}' has no header")
    return int(member.header_offset + 30 + name_size + extra_size)


def check_sum(path: str, start: int, member: zipfile.ZipInfo) -> None:
    """For a member that is not compressed, and whose data is at `start`."""
    total = 0
    with open(path, "rb") as file:
        data = Window(file, start, member.file_size)
        while piece := data.read(min(PIECE_BYTES // 16, member.file_size)):
            total = zlib.crc32(piece, total)
    if total != member.CRC:
        raise ValueError(f"'{path}' is damaged, since '{member.filename}' fails its checksum: fetch or save it again")
