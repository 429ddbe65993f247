"""Calls bridge.cpp, whose build is the program's first argument, on numpy arrays."""

import ctypes
import sys

import numpy as np

LIBRARY = ctypes.CDLL(sys.argv[1])


class Array(ctypes.Structure):
    _fields_ = [
        ("data", ctypes.c_void_p),
        ("size", ctypes.c_size_t),
        ("columns", ctypes.c_size_t),
        ("type", ctypes.c_char),
    ]


def converted(value):
    if isinstance(value, np.ndarray):
        assert value.flags.c_contiguous
        return Array(value.ctypes.data, value.size, value.shape[-1], value.dtype.char.encode())
    return ctypes.c_float(value) if isinstance(value, float) else value


def call(name, *arguments):
    """Returns whether the library took the call."""
    function = getattr(LIBRARY, name)
    function.restype = ctypes.c_bool
    return function(*map(converted, arguments))
