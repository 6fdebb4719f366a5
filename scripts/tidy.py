"""Runs clang-tidy on every file that a build compiles, or on those under the paths that follow the build.

clang cannot read nvcc's command lines, so a kernel file is checked as the simulation compiles it or, if it
is not portable, as CUDA with that command's include paths.

A file that passed is not checked again until it, a header that it read, its flags or the checks change.
"""

import hashlib
import json
import os
import shlex
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PASSES = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "caulk/clang-tidy"
STARTED = time.time()

# What Debian 12's HIP headers expect of a compiler, and clang-tidy no longer has.
FOR_OLD_HIP_HEADERS = [
    "--rocm-path=/usr",
    "-D__AMDGCN_WAVEFRONT_SIZE=64",
    *(f"-D__ocml_{name}_f64=__builtin_{name}" for name in ("ceil", "floor", "rint")),
]


def flags_of(command: str) -> list[str]:
    compiler, *words = shlex.split(command.replace("-isystem=", "-isystem").replace("-isystem ", "-isystem"))
    c_standard = [word for word in words if word in ("-std=c99", "-std=gnu99")]
    flags = c_standard[:1] or ["-std=c++20"]
    flags += [word for word in words if word.startswith(("-I", "-D", "-isystem", "-W"))]
    if Path(compiler).name == "nvcc":
        toolkit = Path(compiler).resolve().parents[1]
        return [
            *flags,
            "-xcuda",
            "--cuda-device-only",
            "--cuda-gpu-arch=sm_90",
            "-nocudalib",
            f"--cuda-path={toolkit}",
            "-Wno-unknown-cuda-version",
        ]
    if any(word.startswith("--offload-arch") for word in words):
        if "--rocm-path=/usr" in words:
            flags += FOR_OLD_HIP_HEADERS
        return [*flags, "-xhip", "--offload-device-only", "--offload-arch=gfx942", "-nogpulib"]
    return flags if c_standard else [*flags, "-xc++"]


@cache
def digest_of(file: str) -> str:
    path = ROOT / file
    return hashlib.sha256(path.read_bytes()).hexdigest() if path.exists() else "missing"


def anywhere(text: str) -> str:
    """Without the checkout's own path, so that another checkout finds the same passes."""
    return text.replace(f"{ROOT}/", "")


def record_of(file: str, flags: list[str]) -> Path:
    """Where a pass is kept, as the digest of each file that it read. pyproject.toml pins the version."""
    settings = [folder / ".clang-tidy" for folder in Path(file).parents if folder.is_relative_to(ROOT)]
    tools = [ROOT / "pyproject.toml", *settings]
    key = anywhere(repr([file, flags, [digest_of(str(tool)) for tool in tools]]))
    return PASSES / hashlib.sha256(key.encode()).hexdigest()


def has_passed(record: Path) -> bool:
    try:
        digests: dict[str, str] = json.loads(record.read_text())
    except (FileNotFoundError, json.JSONDecodeError):
        return False
    return all(digest_of(file) == digest for file, digest in digests.items())


def check(file: str, flags: list[str]) -> bool:
    record = record_of(file, flags)
    if has_passed(record):
        return True
    with tempfile.NamedTemporaryFile("r") as rule:
        command = ["clang-tidy", "--quiet", file, "--", *flags, f"-Wp,-MD,{rule.name}"]
        result = subprocess.run(command, capture_output=True, text=True, check=False)
        if result.returncode != 0:
            print(result.stdout or result.stderr, flush=True)
            return False
        headers = shlex.split(Path(rule.name).read_text().replace("\\\n", " "))[1:]
    # What was edited meanwhile may not be what was checked.
    if headers and all(os.path.getmtime(name) < STARTED for name in [file, *headers]):
        PASSES.mkdir(parents=True, exist_ok=True)
        record.write_text(json.dumps({name: digest_of(name) for name in map(anywhere, [file, *headers])}))
    return True


def main(build: Path, paths: list[Path]) -> int:
    files: dict[str, list[str]] = {}
    for entry in json.loads((build / "compile_commands.json").read_text()):
        file, flags = Path(entry["file"]).resolve(), flags_of(entry["command"])
        is_ours = file.is_relative_to(ROOT) and file.relative_to(ROOT).parts[0] not in ("build", ".venv")
        is_wanted = is_ours and any(file.is_relative_to(path) for path in paths)
        if is_wanted and (str(file) not in files or "-xcuda" in files[str(file)]):
            files[str(file)] = flags
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        passed = list(pool.map(check, files, files.values()))
    print(f"clang-tidy: {passed.count(False)} of {len(passed)} files have findings")
    return 0 if passed and all(passed) else 1


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), [Path(path).resolve() for path in sys.argv[2:]] or [ROOT]))
