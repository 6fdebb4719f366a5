"""Prints functions.def, the table of watched functions, from the vendors' headers.

    python list_functions.py CUDA_INCLUDE_DIR ROCM_INCLUDE_DIR > functions.def

The first folder must hold cuDNN's and NCCL's headers too. What a prototype does not say is listed here.

The table is kept in the tree, since one build watches every vendor and hardly a machine has all the headers.
A rule on names could not replace it: the libraries export lookalikes that take no handle or return a float,
such as cublasSnrm2 and cusolverDnDlamchHost, and a stand-in would spoil those.
"""

import argparse
import re
import subprocess
import textwrap
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

# The prefix of each library's functions, longer ones first, and its headers.
LIBRARIES = {
    "kCudnn": ("cudnn", ["cudnn.h"]),
    "kCublasLt": ("cublasLt", ["cublasLt.h"]),
    "kCublas": ("cublas", ["cublas_v2.h", "cublasXt.h"]),
    "kCusolver": ("cusolver", ["cusolverDn.h", "cusolverRf.h", "cusolverSp.h"]),
    "kCusparse": ("cusparse", ["cusparse.h"]),
    "kCufft": ("cufft", ["cufftXt.h"]),
    "kCurand": ("curand", ["curand.h"]),
    "kNccl": ("nccl", ["nccl.h"]),
    "kMiopen": ("miopen", ["miopen/miopen.h"]),
    "kHipblasLt": ("hipblasLt", ["hipblaslt/hipblaslt.h"]),
    "kHipblas": ("hipblas", ["hipblas/hipblas.h"]),
    "kRocblas": ("rocblas_", ["rocblas/rocblas.h"]),
    "kHipsolver": ("hipsolver", ["hipsolver/hipsolver.h"]),
    "kRocsolver": ("rocsolver_", ["rocsolver/rocsolver.h"]),
    "kHipsparse": ("hipsparse", ["hipsparse/hipsparse.h"]),
    "kRocsparse": ("rocsparse_", ["rocsparse/rocsparse.h"]),
    "kHipfft": ("hipfft", ["hipfft/hipfftXt.h"]),
    "kRocfft": ("rocfft_", ["rocfft/rocfft.h"]),
    "kHiprand": ("hiprand", ["hiprand/hiprand.h"]),
    "kRocrand": ("rocrand_", ["rocrand/rocrand.h"]),
    "kCuda": ("cu[A-Z]", ["cuda.h"]),
    "kHip": ("hip[A-Z]", ["hip/hip_runtime_api.h"]),
}
DEFINES = ["__HIP_PLATFORM_AMD__", "MIOPEN_BETA_API", "ROCBLAS_BETA_FEATURES_API"]

RUNTIME = re.compile(r"(cu|hip)[A-Z]")
RUNTIME_TYPES = {"CUstream", "CUevent", "CUarray", "hipStream_t", "hipEvent_t", "hipArray_t"}
ALIASES = {"cudaStream_t": "CUstream", "cudaEvent_t": "CUevent", "rocsolver_handle": "rocblas_handle"}
CREATES = re.compile(
    r"[Cc]reate|LoadSolution|IpcOpenEventHandle|hipMalloc(3D)?Array|fftPlan|ncclComm(Init|Split|Shrink|Grow)"
)
DESTROYS = re.compile(r"[Dd]estroy(?<!RedOpDestroy)(?!User)|hipFreeArray|ncclCommAbort")
# Destroying these frees host memory only, so it can wait. A plan may hold loaded kernels.
DELAYED = re.compile(
    r"(?!.*(Backend|Plan|sparse)).*(Desc|Layout|Preference)|\w+sparse(Sp|Dn)?(Mat|Vec)Descr_t"
)
HOLDERS = re.compile(r"(cudnn|miopen)Set(RNN|Attn)Descriptor")

# Memory: the type, and the positions of the result and of the factors of its size.
ALLOCATORS = {
    "cuMemAlloc cuMemAllocManaged cuMemAllocAsync cuMemAllocFromPoolAsync cuMemCreate hipMalloc"
    " hipExtMallocWithFlags hipMallocManaged hipMallocAsync hipMallocFromPoolAsync hipMemCreate": (
        "device_memory",
        [1],
    ),
    "cuMemAllocPitch hipMallocPitch hipMemAllocPitch": ("device_memory", [2, 3]),
    "cuMemAllocHost cuMemHostAlloc hipHostMalloc hipHostAlloc hipMallocHost hipMemAllocHost": (
        "pinned_memory",
        [1],
    ),
}
BY_HAND = {
    "cuMemFree cuMemFreeAsync cuMemRelease hipFree hipFreeAsync hipMemRelease": (
        "kDestroy, {{0, device_memory}}"
    ),
    "cuMemFreeHost cuMemHostUnregister hipHostFree hipFreeHost hipHostUnregister": (
        "kDestroy, {{0, pinned_memory}}"
    ),
    "cuMemHostRegister hipHostRegister": "kRegister, {{0, pinned_memory}}, {1}",
    "miopenFindSolutions": "kCreateMany, {{3, miopenSolution_t}, {0, miopenHandle_t}, {1, miopenProblem_t}}",
    "ncclCommInitAll": "kCreateCounted, {{0, ncclComm_t}}",
    "cuCtxCreate": "kCreateContext",
    "cuCtxDestroy": "kDestroyContext",
    "cuDevicePrimaryCtxReset hipDevicePrimaryCtxReset": "kResetDevice",
    "hipDeviceReset": "kResetCurrentDevice",
    "cuDevicePrimaryCtxRetain": "kRetainDevice",
    "cuDevicePrimaryCtxRelease": "kReleaseDevice",
    "cuGetProcAddress hipGetProcAddress": "kLookUp",
    "caulk_audit_step": "kStep",
    "malloc valloc pvalloc": "kMalloc, {}, {0}",
    "calloc": "kMalloc, {}, {0, 1}",
    "aligned_alloc memalign": "kMalloc, {}, {1}",
    "posix_memalign": "kMemalign, {}, {2}",
    "realloc": "kRealloc, {}, {1}",
    "free": "kFree",
}

# The parts in which the names of one family differ: first the suffixes, and then the precision.
VARYING = [
    re.compile(r"(.*?)((?:_strided|Strided|_batched|Batched|_ex|Ex|_v2|_64|_spt|_bufferSize)*)()"),
    re.compile(r"(roc[a-z]+_i?|(?:cu|hip)(?:blas(?:Xt|I)?|solver(?:Dn|Sp)?|sparse))([sdcz]|[SDCZH]+)(.*)"),
]


@dataclass
class Prototype:
    name: str
    words: list[str]  # the types of the arguments that travel as integers, up to any struct passed by value


def type_of(parameter: str) -> str:
    text = re.sub(r"\b(const|struct|enum|volatile|__restrict__)\b|=.*", " ", parameter)
    name: str = (
        re.findall(r"\w+|$", text)[0].replace("sparseConst", "sparse").replace("sparse_const", "sparse")
    )
    return ALIASES.get(name, name) + "*" * (text.count("*") + text.count("["))


def library_of(name: str) -> str:
    return next((library for library, (prefix, _) in LIBRARIES.items() if re.match(prefix, name)), "kHost")


def prototypes(prefix: str, headers: list[str], folders: list[str]) -> Iterator[Prototype]:
    command = ["c++", "-E", "-P", "-xc++", "-", *(f"-I{f}" for f in folders), *(f"-D{d}" for d in DEFINES)]
    text = subprocess.check_output(command, input="".join(f"#include <{h}>\n" for h in headers), text=True)
    text = re.sub(r'__attribute__ *\(\(visibility *\("default"\)\)\)', "", text)
    structs = {*re.findall(r"typedef\s+(?:struct|union)[^;{]*\{[^}]*\}\s*(\w+)\s*;", text), "dim3"}
    status = r"(?:\w+Status_t|CUresult|hipError_t|\w+_status|\w+fftResult|ncclResult_t)"
    for name, parameters in re.findall(rf"\b{status}\s+({prefix}\w*)\s*\(([^{{}};]*)\)\s*;", text):
        types = [type_of(parameter) for parameter in parameters.split(",")]
        words = [t for t in types if t not in ("float", "double")]
        if len(types) - len(words) > 7 or len(words) > 44:
            raise SystemExit(f"{name} has more arguments than the watcher passes on")
        first_struct = next((i for i, t in enumerate(words) if t in structs), len(words))
        unversioned = re.sub(r"_v\d$", "", name) if library_of(name) == "kCuda" else name
        yield Prototype(unversioned, words[:first_struct])


def row_of(function: Prototype, types: set[str]) -> str | None:
    objects = [(i, t) for i, t in enumerate(function.words) if t in types]
    made = [(i, t[:-1]) for i, t in enumerate(function.words) if t.endswith("*") and t[:-1] in types]
    if made and CREATES.search(function.name):
        role, objects = "kCreate", made[:1] + objects
    elif not objects:
        return None
    elif DESTROYS.search(function.name):
        role, objects = "kDestroy", objects[-1:]
    elif HOLDERS.match(function.name) and len(objects) > 1:
        role, objects = "kHold", [o for o in objects if "Handle" not in o[1]]
    else:
        role = "kPoll" if RUNTIME.match(function.name) and "Query" in function.name else "kUse"
    return role + ", {" + ", ".join(f"{{{i}, {t}}}" for i, t in objects) + "}"


def folded(names: Iterable[str], varying: re.Pattern[str]) -> list[str]:
    """With those that differ only in the pattern's second group joined, in a shell's braces."""
    families = defaultdict(list)
    for name in sorted(names):
        before, part, after = found.groups() if (found := varying.fullmatch(name)) else (name, "", "")
        families[before, after].append(part)
    return sorted(
        before + (parts[0] if len(parts) == 1 else "{" + ",".join(parts) + "}") + after
        for (before, after), parts in families.items()
    )


def entry_of(names: list[str], row: str) -> str:
    for varying in VARYING:
        names = folded(names, varying)
    lines = textwrap.wrap(" ".join(names), 96, break_long_words=False)
    return 'FUNCTIONS("' + ' "\n  "'.join(lines) + f'", {row})'


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folders", nargs=2, metavar="INCLUDE_DIR")
    folders = parser.parse_args().folders
    functions = [f for prefix, headers in LIBRARIES.values() for f in prototypes(prefix, headers, folders)]

    vendors = [f for f in functions if not RUNTIME.match(f.name)]
    made = {t[:-1] for f in vendors if CREATES.search(f.name) for t in f.words if t.endswith("*")}
    types = RUNTIME_TYPES | (made & {f.words[-1] for f in vendors if DESTROYS.search(f.name)})

    rows = {f.name: row for f in functions if (row := row_of(f, types))}
    for names, (memory, factors) in ALLOCATORS.items():
        row = f"kCreate, {{{{0, {memory}}}}}, {{{', '.join(map(str, factors))}}}"
        rows |= dict.fromkeys(names.split(), row)
    for names, row in BY_HAND.items():
        rows |= dict.fromkeys(names.split(), row)

    print("// Written by list_functions.py.")
    for name in sorted(types):
        print(f"TYPE({name}, {'kDelayed' if DELAYED.match(name) else 'kAtOnce'})")
    alike = defaultdict(list)
    for name, row in sorted(rows.items()):
        alike[f"{library_of(name)}, {row}"].append(name)
    for row, family in alike.items():
        print(entry_of(family, row))


if __name__ == "__main__":
    main()
