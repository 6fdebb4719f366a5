"""Installations by pip, each in a new environment."""

import os
import re
import shutil
import subprocess
import sys
import venv
import zipfile
from importlib.util import find_spec
from pathlib import Path

import pytest
from new_user import ROOT, run, shown_in

HERE = Path(__file__).parent


class Environment:
    def __init__(self, folder):
        venv.create(folder, symlinks=True)
        self.python = folder / "bin/python"
        self.path = f"{folder / 'bin'}:{os.defpath}"
        (self.packages,) = folder.glob("lib/*/site-packages")

    def pip(self, *arguments, **variables):
        run(sys.executable, "-m", "pip", "--python", self.python, *arguments, **variables)

    def run(self, *command, **variables):
        return run(*command, PATH=self.path, **variables)

    def check_first_steps(self):
        loaded = self.run("python", shutil.copy(HERE / "lstm_and_cholesky.py", "."))
        assert f"{self.packages}/caulk/lib/libcaulk.so" in loaded
        assert not re.search("libcublas|libcuda", loaded)
        assert "cpu" in self.run("caulk", "info").lower()


@pytest.fixture(scope="module")
def build_options(settings):
    defines = (f"-Ccmake.define.{name}={value}" for name, value in settings.items())
    return ["--no-build-isolation", "--no-cache-dir", "--no-deps", "-Cbuild-dir=build/wheel", *defines]


@pytest.fixture(scope="module")
def wheel(tmp_path_factory, source_archive, build_requirements, build_options):
    """Made from the source archive, as `pip install` of that makes it."""
    folder = tmp_path_factory.mktemp("wheel")
    builder = Environment(folder / "builder")
    builder.pip("wheel", *build_options, "-w", folder, source_archive, PYTHONPATH=build_requirements)
    (file,) = folder.glob("*.whl")
    return file


@pytest.fixture(scope="module")
def installed(tmp_path_factory, wheel):
    environment = Environment(tmp_path_factory.mktemp("installed") / "a name with spaces")
    environment.pip("install", "--no-compile", wheel, "numpy")
    return environment


def test_the_wheel_of_the_source_archive(installed):
    installed.check_first_steps()


def test_a_cpp_program_finds_the_library_in_the_wheel(installed, tmp_path):
    (tmp_path / "main.cpp").write_text(shown_in("api.md", "cpp"))
    (tmp_path / "CMakeLists.txt").write_text(shown_in("install.md", "cmake", "find_package"))
    package = installed.packages / "caulk"
    run("cmake", "-S", tmp_path, "-B", tmp_path / "build", f"-DCMAKE_PREFIX_PATH={package}")
    run("cmake", "--build", tmp_path / "build")
    run(tmp_path / "build/program")
    assert f"{package}/" in run("ldd", tmp_path / "build/program")


def test_a_git_url(tmp_path, build_requirements, build_options):
    if not (ROOT / ".git").exists():
        pytest.skip("needs a git checkout")
    environment = Environment(tmp_path / "environment")
    environment.pip("install", *build_options, f"git+{ROOT.as_uri()}", PYTHONPATH=build_requirements)
    environment.pip("install", "--no-compile", "numpy")
    environment.check_first_steps()


def test_a_target_folder_beside_the_frameworks(wheel, tmp_path):
    run(sys.executable, "-m", "pip", "install", "--no-deps", "--target", tmp_path, wheel)
    assert run(tmp_path / "bin/caulk", "audit", "--", "echo", "hello") == "hello\n"
    code = "".join(
        shown_in(f"{page}.md", "python")
        for page, needed in [("pytorch", "torch"), ("jax", "jax")]
        if find_spec(needed)
    )
    assert run(sys.executable, "-c", f"{code}print(caulk.__file__)", PYTHONPATH=tmp_path).startswith(
        str(tmp_path)
    )


def test_the_wheel_has_the_whole_package_and_no_more(wheel):
    sources = (path for path in (ROOT / "python").glob("caulk/**/*.*") if path.suffix != ".pyc")
    with zipfile.ZipFile(wheel) as archive:
        files = {
            name
            for name in archive.namelist()
            if not re.match(r"caulk-|caulk/(bin/|include/|lib/|_core\..*\.so)", name)
        }
    assert files == {str(path.relative_to(ROOT / "python")) for path in sources}


def test_it_needs_only_the_compilers_libraries(installed):
    """And for HIP its runtime, which a process must share with the framework."""
    package = installed.packages / "caulk"
    for file in [package / "bin/caulk", *package.rglob("*.so*")]:
        needed = re.findall(r"NEEDED.*\[(.*)\]", run("readelf", "--dynamic", file))
        outside = [name for name in needed if not (package / "lib" / name).exists()]
        assert all(
            re.match(r"(ld-linux.*|lib(c|m|dl|rt|pthread|gcc_s|stdc\+\+|amdhip64))\.so", name)
            for name in outside
        ), (file, outside)


def test_only_the_listed_symbols_are_exported(installed):
    assert run(ROOT / "tests/api/check-exports", installed.packages / "caulk/lib/libcaulk.so") == ""


def test_a_type_checker_sees_the_types(installed):
    code = "import caulk\ncaulk.warm_up('0')\nreveal_type(caulk.__version__)"
    command = [sys.executable, "-m", "mypy", "--strict", "--python-executable", installed.python, "-c", code]
    report = subprocess.run(command, capture_output=True, text=True, check=False).stdout
    assert re.search(r'expected "int".*\n.*Revealed type is "(builtins\.)?str"\nFound 1 error', report), (
        report
    )


@pytest.mark.parametrize("before", ["", "trap '' PIPE XFSZ;", "exec <&-;"])
def test_the_launcher_changes_nothing_for_an_audited_program(installed, before):
    """Python would, as it started: it ignores two signals, and under the C locale sets a variable."""
    state = "grep -E 'Sig(Ign|Blk)' /proc/self/status; ls /proc/self/fd; env | grep -E '^(LC_|PYTHON)' | sort"
    variables = {"LC_ALL": "", "LC_CTYPE": "", "LANG": "C", "PYTHONHOME": "/nowhere"}
    alone, audited = (
        installed.run("sh", "-c", f'{before} exec {launcher} sh -c "$0"', state, **variables)
        for launcher in ("", "caulk audit --")
    )
    assert "SigIgn" in alone
    assert audited == alone


def test_the_launcher_finds_the_package_of_a_later_python(installed, tmp_path):
    (tmp_path / "bin").mkdir()
    (tmp_path / "lib/python3.19").mkdir(parents=True)
    (tmp_path / "lib/python3.19/site-packages").symlink_to(installed.packages)
    launcher = shutil.copy(installed.python.with_name("caulk"), tmp_path / "bin")
    assert "cpu" in run(launcher, "info").lower()


def test_a_launcher_without_its_package_says_so(installed, tmp_path):
    launcher = shutil.copy(installed.python.with_name("caulk"), tmp_path)
    result = subprocess.run([launcher, "info"], capture_output=True, text=True, check=False)
    assert result.returncode == 127
    assert "the Python package is not in" in result.stderr


@pytest.fixture(scope="module")
def frameworks_cublaslt(installed, build):
    """Puts NVIDIA's packages beside caulk, as installing PyTorch or JAX does."""
    name = re.search(r"libcublasLt\.so\.\d+", (build / "build.ninja").read_text())
    packages = find_spec("nvidia")
    if name is None or packages is None:
        pytest.skip("needs a CUDA build, and PyTorch for CUDA")
    link = installed.packages / "nvidia"
    link.symlink_to(packages.submodule_search_locations[0])
    found = list(link.resolve().glob(f"*/lib/{name[0]}"))
    if not found:
        pytest.skip(f"needs a PyTorch that brings {name[0]}")
    return found[0]


def test_the_loader_tries_the_frameworks_cublaslt_first(installed, frameworks_cublaslt, tmp_path):
    rival = tmp_path / frameworks_cublaslt.name
    rival.touch()
    library = installed.packages / "caulk/lib/libcaulk.so"
    folders = installed.run("python", HERE / "search_path.py", library, LD_LIBRARY_PATH=tmp_path).splitlines()
    copies = [copy.resolve() for folder in folders if (copy := Path(folder, rival.name)).exists()]
    assert copies[:2] == [frameworks_cublaslt, rival]


def test_a_gpu_plan_loads_the_frameworks_cublaslt(installed, frameworks_cublaslt):
    if installed.run("python", "-c", "from caulk import _core; print(_core.device_count(1))") == "0\n":
        pytest.skip("needs an NVIDIA GPU")
    loaded = installed.run(
        "python", "-c", "import caulk; caulk.warm_up(); print(open('/proc/self/maps').read())"
    )
    assert set(re.findall(r"/.*libcublasLt.*", loaded)) == {str(frameworks_cublaslt)}
