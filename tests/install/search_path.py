"""Prints the folders in which the loader looks, in order, when the given library opens another by name."""

import sys
from ctypes import CDLL, Structure, byref, c_char_p, c_size_t, c_uint, c_void_p

RTLD_DI_SERINFO, RTLD_DI_SERINFOSIZE = 4, 5


class Folder(Structure):
    _fields_ = (("name", c_char_p), ("flags", c_uint))


class Folders(Structure):
    """The names are written after the last entry, in the room that is left."""

    _fields_ = (("bytes", c_size_t), ("count", c_uint), ("entries", Folder * 4096))


handle, folders = c_void_p(CDLL(sys.argv[1])._handle), Folders()
for request in (RTLD_DI_SERINFOSIZE, RTLD_DI_SERINFO):
    assert CDLL(None).dlinfo(handle, request, byref(folders)) == 0
for folder in folders.entries[: folders.count]:
    print(folder.name.decode())
