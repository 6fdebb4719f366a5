"""Checks what the compiler recorded of each AMD kernel in a library or an object file.

It fails if a GPU that was named has no kernels, if a kernel has more than 64 KB of static shared memory, or
if one that has no fp64 spills or uses scratch memory on gfx942 or gfx1201. Dynamic shared memory is not
recorded: the build itself limits that.
"""

import argparse
import re
import struct
import subprocess
import sys
from collections.abc import Iterator
from io import BytesIO
from pathlib import Path
from typing import Any, NamedTuple

SPILL_FREE_TARGETS = ("gfx942", "gfx1201")
MOST_SHARED_BYTES = 64 << 10
BUNDLE = b"__CLANG_OFFLOAD_BUNDLE__"
METADATA_NOTE = b"\x20\0\0\0AMDGPU\0\0"  # its type and its owner


class Kernel(NamedTuple):
    target: str
    name: str
    vgprs: int
    vgpr_spills: int
    sgpr_spills: int
    scratch_bytes: int
    shared_bytes: int

    def is_faulty(self) -> bool:
        spills = self.vgpr_spills + self.sgpr_spills + self.scratch_bytes > 0
        may_spill = self.target not in SPILL_FREE_TARGETS or "double" in self.name
        return self.shared_bytes > MOST_SHARED_BYTES or (spills and not may_spill)


def code_objects(file: bytes) -> Iterator[tuple[str, bytes]]:
    """Each source file has a bundle, which lists an offset, a size and a name for each target."""
    for match in re.finditer(BUNDLE, file):
        (count,) = struct.unpack_from("<Q", file, match.end())
        cursor = match.end() + 8
        for _ in range(count):
            offset, size, length = struct.unpack_from("<3Q", file, cursor)
            cursor += 24 + length
            if target := re.search(rb"gfx\w+", file[cursor - length : cursor]):
                yield target[0].decode(), file[match.start() + offset :][:size]


def unpack(stream: BytesIO) -> Any:
    """One value of MessagePack, of the kinds that the compiler writes."""

    def number(size: int) -> int:
        return int.from_bytes(stream.read(size), "big")

    tag = number(1)
    if tag < 0x80:
        return tag
    if tag < 0x90 or tag == 0xDE:
        return {unpack(stream): unpack(stream) for _ in range(tag - 0x80 if tag < 0x90 else number(2))}
    if tag < 0xA0 or tag == 0xDC:
        return [unpack(stream) for _ in range(tag - 0x90 if tag < 0xA0 else number(2))]
    if tag < 0xC0 or tag in (0xD9, 0xDA):
        return stream.read(tag - 0xA0 if tag < 0xC0 else number(tag - 0xD8)).decode()
    if tag in (0xC2, 0xC3):
        return tag == 0xC3
    if 0xCC <= tag <= 0xCF:
        return number(1 << tag - 0xCC)
    raise ValueError(f"the kernels' metadata has the unknown tag {tag:#x}")


def readable(symbol: str) -> str:
    name = subprocess.run(["c++filt", symbol], capture_output=True, text=True, check=True).stdout.strip()
    return re.sub(r"^void |\(anonymous namespace\)::|\bcaulk::(gpu::)?", "", name)


def kernels_in(file: Path) -> Iterator[Kernel]:
    keys = "vgpr_count vgpr_spill_count sgpr_spill_count private_segment_fixed_size group_segment_fixed_size"
    for target, code in code_objects(file.read_bytes()):
        metadata = unpack(BytesIO(code[code.index(METADATA_NOTE) + len(METADATA_NOTE) :]))
        for entry in metadata["amdhsa.kernels"]:
            yield Kernel(target, readable(entry[".name"]), *(entry[f".{key}"] for key in keys.split()))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("targets", nargs="*", default=SPILL_FREE_TARGETS, help="GPUs that must have kernels")
    parser.add_argument("--all", action="store_true", help="list every kernel, and not only the faulty")
    options = parser.parse_args()

    kernels = list(kernels_in(options.file))
    for k in kernels:
        if options.all or k.is_faulty():
            print(
                f"{'FAULT' if k.is_faulty() else 'ok':5} {k.target:7} {k.vgprs:3} VGPRs, "
                f"spills {k.vgpr_spills} VGPRs and {k.sgpr_spills} SGPRs, scratch {k.scratch_bytes}, "
                f"shared {k.shared_bytes}: {k.name}"
            )
    counts = {target: sum(k.target == target for k in kernels) for target in options.targets}
    faults = sum(k.is_faulty() for k in kernels)
    print(
        f"{faults} faults; kernels:", ", ".join(f"{count} for {target}" for target, count in counts.items())
    )
    return 0 if faults == 0 and all(counts.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
