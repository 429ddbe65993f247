"""Reads NumPy's .npz files."""

import functools
import math
import shutil
import tempfile
import zipfile
from contextlib import ExitStack
from typing import BinaryIO

from numpy.lib import format as npy

from ._stored import TYPES, Read, Source, Stored, Unusable, read_box
from ._zip import check_sum, naming_damage, start_of

HEADER_READERS = {(1, 0): npy.read_array_header_1_0, (2, 0): npy.read_array_header_2_0}


def array_in(archive: zipfile.ZipFile, member: zipfile.ZipInfo, path: str, scratch: str) -> Stored | Unusable | None:
    """None for what cannot be numbers."""
    with archive.open(member) as data:
        if data.read(len(npy.MAGIC_PREFIX)) != npy.MAGIC_PREFIX:
            while data.read(1 << 20):  # The checksum tells another kind of file from a damaged array.
                pass
            return None
        data.seek(0)
        try:
            read_header = HEADER_READERS.get(npy.read_magic(data))
            if read_header is None:
                return Unusable("has a version of the npy format that is not for plain numbers")
            shape, is_fortran, dtype = read_header(data)
        except Exception as cause:  # NumPy passes on the errors of Python's own parser.
            raise zipfile.BadZipFile(f"'{member.filename}' has no valid header: {cause}") from cause
        header_size = data.tell()
    if dtype.kind in "SU":
        return None
    if dtype.hasobject:
        return Unusable("is an array of Python objects, which only a pickle can load: save an array of numbers", shape)
    if dtype.name not in TYPES:
        hint = ", which is how NumPy saves bfloat16 and FP8 too" if dtype.kind == "V" else ""
        return Unusable(f"has the dtype {dtype}{hint}: save it as float32", shape)
    if min(shape, default=0) < 0 or header_size + math.prod(shape) * dtype.itemsize != member.file_size:
        raise zipfile.BadZipFile(f"the size of '{member.filename}' does not fit its shape")
    strides = tuple(math.prod(shape[:axis] if is_fortran else shape[axis + 1 :]) for axis in range(len(shape)))

    def open_array(stack: ExitStack) -> Read:
        file: BinaryIO
        with naming_damage(path):
            if member.compress_type == zipfile.ZIP_STORED:
                file = stack.enter_context(open(path, "rb"))  # noqa: SIM115
                start = start_of(file, member)
                check_sum(path, start, member)
            else:  # A compressed stream can only be read in order, which for Fortran's arrays is by columns.
                file, start = stack.enter_context(tempfile.TemporaryFile(dir=scratch)), 0  # noqa: SIM115
                with archive.open(member) as packed:
                    shutil.copyfileobj(packed, file)
        read = functools.partial(read_box, file, start + header_size, dtype, strides)
        return lambda box: read(box).astype(dtype.newbyteorder("<"), copy=False)

    return Stored(TYPES[dtype.name], shape, open_array)


def add_npz(source: Source, archive: zipfile.ZipFile, path: str, scratch: str) -> None:
    """`archive` must stay open. A compressed array is unpacked into the folder `scratch` while it is read."""
    with naming_damage(path):
        for member in archive.infolist():
            # A wrong length in the list of members makes the next one a comment.
            if member.header_offset < 0 or b"PK\x01" in member.comment:
                raise zipfile.BadZipFile("its list of members is wrong")
            source.add((member.filename.removesuffix(".npy"),), array_in(archive, member, path, scratch))
