import os
import re
import shutil
import sys

import pytest
from new_user import ROOT, run

try:
    import tomllib
except ModuleNotFoundError:  # pytest brings it before Python 3.11
    import tomli as tomllib


@pytest.fixture(scope="session")
def build(pytestconfig):
    if not os.environ.get("CAULK_TEST_BUILD"):
        pytest.skip("needs CAULK_TEST_BUILD, the build folder")
    return (pytestconfig.invocation_params.dir / os.environ["CAULK_TEST_BUILD"]).resolve()


@pytest.fixture(scope="session")
def settings(build):
    """The CMake variables that choose the GPU code, as the build folder has them."""
    pattern = r"^(CAULK_(?:CUDA|HIP)(?:_ARCHITECTURES\w*)?):\w+=(.*)$"
    return dict(re.findall(pattern, (build / "CMakeCache.txt").read_text(), re.MULTILINE))


@pytest.fixture(scope="session", autouse=True)
def new_shell(tmp_path_factory):
    """Outside the checkout, with nothing that leads back to it.

    ccache makes paths relative, so it has the objects of any build that is in build/NAME of its source.
    """
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("home"))
        patch.delenv("PYTHONPATH", raising=False)
        patch.setenv("TMPDIR", str(tmp_path_factory.mktemp("tmp")))
        if shutil.which("ccache"):
            patch.setenv("CCACHE_BASEDIR", str(tmp_path_factory.getbasetemp()))
            patch.setenv("CMAKE_CXX_COMPILER_LAUNCHER", "ccache")
            patch.setenv("CMAKE_CUDA_COMPILER_LAUNCHER", "ccache")
        yield


@pytest.fixture(scope="session")
def build_requirements(tmp_path_factory):
    """For PYTHONPATH. pip would put them in a new place for each build, and ccache would miss."""
    folder = tmp_path_factory.mktemp("requirements")
    required = tomllib.loads((ROOT / "pyproject.toml").read_text())["build-system"]["requires"]
    run(sys.executable, "-m", "pip", "install", "--no-compile", "--target", folder, *required)
    return folder


@pytest.fixture(scope="session")
def source_archive(tmp_path_factory, build_requirements):
    folder = tmp_path_factory.mktemp("archive")
    code = f"from scikit_build_core.build import build_sdist; build_sdist({str(folder)!r})"
    run(sys.executable, "-c", code, cwd=ROOT, PYTHONPATH=build_requirements)
    (archive,) = folder.iterdir()
    return archive


@pytest.fixture(scope="session")
def unpacked_source(tmp_path_factory, source_archive):
    folder = tmp_path_factory.mktemp("unpacked")
    run("tar", "-xf", source_archive, "-C", folder, "--strip-components=1")
    return folder
