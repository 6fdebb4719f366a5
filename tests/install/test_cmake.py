"""Outside projects in C and C++, written as the manual shows them."""

import shutil

import pytest
from new_user import run, shown_in

PROGRAMS = {"main.c": shown_in("install.md", "c"), "main.cpp": shown_in("api.md", "cpp")}
LANGUAGES = {"C": "main.c", "CXX": "main.cpp"}


def write_programs(folder):
    for name, code in PROGRAMS.items():
        (folder / name).write_text(code)


def write_project(folder, language, way):
    """With that one language enabled."""
    write_programs(folder)
    lines = shown_in("install.md", "cmake", way).replace("LANGUAGES CXX", f"LANGUAGES {language}")
    (folder / "CMakeLists.txt").write_text(lines.replace("main.cpp", LANGUAGES[language]))


@pytest.fixture(scope="module")
def prefix(build, tmp_path_factory):
    """An installation that has since been moved."""
    folder = tmp_path_factory.mktemp("prefix")
    run("cmake", "--install", build, "--prefix", folder / "first")
    return (folder / "first").rename(folder / "moved")


@pytest.mark.parametrize("language", LANGUAGES)
def test_find_package(prefix, tmp_path, language):
    write_project(tmp_path, language, "find_package")
    run("cmake", "-S", tmp_path, "-B", tmp_path / "build", f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "--build", tmp_path / "build")
    run(tmp_path / "build/program")
    assert f"{prefix}/" in run("ldd", tmp_path / "build/program")


def test_pkg_config(prefix, tmp_path):
    if not shutil.which("pkg-config"):
        pytest.skip("needs pkg-config")
    (description,) = prefix.rglob("caulk.pc")
    write_programs(tmp_path)
    commands = shown_in("install.md", "sh", "pkg-config")
    run("sh", "-ec", commands, cwd=tmp_path, PKG_CONFIG_PATH=description.parent)
    for program in ("c_program", "cpp_program"):
        run(tmp_path / program)
        assert f"{prefix}/" in run("ldd", tmp_path / program)
    version = run("pkg-config", "--modversion", description).strip()
    assert version in run(prefix / "bin/caulk", "--version")


def test_add_subdirectory(unpacked_source, settings, tmp_path):
    (tmp_path / "caulk").symlink_to(unpacked_source)
    binaries = unpacked_source / "build/outside"
    options = [
        "-GNinja",
        "-DCMAKE_BUILD_TYPE=Release",
        *(f"-D{name}={value}" for name, value in settings.items()),
    ]
    for language in LANGUAGES:
        write_project(tmp_path, language, "add_subdirectory")
        run("cmake", "-S", tmp_path, "-B", binaries, *options)
        assert LANGUAGES[language] in run("cmake", "--build", binaries)
        run(binaries / "program")
    assert [
        path.name for path in (binaries / "caulk").iterdir() if path.is_dir() and path.name != "CMakeFiles"
    ] == ["src"]


def test_the_command_audits(prefix):
    assert run(prefix / "bin/caulk", "audit", "--", "echo", "hello") == "hello\n"
