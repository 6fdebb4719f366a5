"""What the bindings do with the frameworks' ROCm builds, as far as that shows without a device."""

import ctypes
import sys
from contextlib import nullcontext
from types import SimpleNamespace

import numpy
import pytest
import torch

from caulk import _core, _sites
from caulk._plain_arrays import library_of
from caulk._sites import BACKEND_CUDA, BACKEND_HIP, CPU, Site
from caulk.torch._tensors import allows_tf32, place_of

BACKENDS = [(False, BACKEND_CUDA), (True, BACKEND_HIP)]


@pytest.fixture(autouse=True)
def forgetting_sites():
    _sites.gpu_site.cache_clear()


@pytest.mark.parametrize(("is_amd", "backend"), BACKENDS)
def test_a_tensor_goes_to_the_back_end_that_pytorch_was_built_for(monkeypatch, is_amd, backend):
    monkeypatch.setattr(torch.version, "hip", "7.1" if is_amd else None)
    monkeypatch.setattr(torch._C, "_cuda_getCurrentRawStream", lambda index: 100 + index, raising=False)
    monkeypatch.setattr(torch._C, "_cuda_getDevice", lambda: 0, raising=False)
    assert place_of(SimpleNamespace(is_cuda=True, get_device=lambda: 3))[:2] == (Site(backend, 3), 103)


def test_networks_on_rocm_take_tf32_from_the_setting_for_products(monkeypatch, matmul_settings):
    monkeypatch.setattr(torch.version, "hip", "7.1")
    torch.backends.cudnn.rnn.fp32_precision = "tf32"
    assert not allows_tf32(of_networks=True)
    matmul_settings.fp32_precision = "tf32"
    assert allows_tf32(of_networks=True)


@pytest.mark.parametrize(("is_amd", "backend"), BACKENDS)
def test_a_cupy_array_goes_to_the_back_end_that_cupy_was_built_for(monkeypatch, is_amd, backend):
    class Array:
        device = SimpleNamespace(id=2)

    cuda = SimpleNamespace(
        Device=nullcontext,
        runtime=SimpleNamespace(is_hip=is_amd),
        get_current_stream=lambda: SimpleNamespace(ptr=7),
    )
    monkeypatch.setitem(sys.modules, "cupy", SimpleNamespace(ndarray=Array, cuda=cuda))
    with library_of({"a": Array()}) as library:
        assert (library.site, library.stream) == (Site(backend, 2), 7)


def test_dlpack_may_name_a_rocm_device():
    contents = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)

    def as_on_rocm(array):
        capsule = array.__dlpack__()
        tensor = contents(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")
        device_type = ctypes.c_int32.from_address(tensor + ctypes.sizeof(ctypes.c_void_p))
        assert device_type.value == 1
        device_type.value = 10
        return capsule

    library = _core.Library(
        as_on_rocm,
        lambda _: (CPU, 0, lambda shape, _, dtype: numpy.empty(shape, dtype)),
        numpy.broadcast_to,
        str,
    )
    a = numpy.arange(12, dtype="float32").reshape(3, 4)[:, :2]
    assert (_core.gemm(library, (a, a.T, None, None), 1, 0, 0, False) == a @ a.T).all()


@pytest.mark.parametrize(
    ("version", "backend"),
    [("PJRT C API\ncuda 13000", BACKEND_CUDA), ("PJRT C API\nrocm 70100", BACKEND_HIP)],
)
def test_a_jax_device_goes_to_the_back_end_of_its_plugin(version, backend):
    pytest.importorskip("jax")
    from caulk.jax._primitive import site_of_gpu

    device = SimpleNamespace(local_hardware_id=1, client=SimpleNamespace(platform_version=version))
    assert site_of_gpu(device) == Site(backend, 1)


def test_xla_has_handlers_of_their_own_for_rocm():
    pytest.importorskip("jax")
    handlers = _core.xla_handlers()
    targets = [target for target, platform in handlers if platform == "cpu"]
    assert targets
    for target in targets:
        assert handlers[target, "ROCM"].keys() == {"initialize", "execute"}


def test_planning_without_an_amd_gpu_says_why():
    if _core.device_count(BACKEND_HIP) > 0:
        pytest.skip("there is a device")
    with pytest.raises(_core.Error, match=r"no HIP (device|back end)"):
        _core.plan("cholesky", Site(BACKEND_HIP, 0), {"dtype": 1, "n": 2, "max_batch": 1})


def test_a_second_hip_runtime_gets_a_warning(monkeypatch, tmp_path, recwarn):
    line = "7f00-7f01 r-xp 00000000 fe:00 12    {}\n"
    maps = tmp_path / "maps"
    monkeypatch.setattr(_sites, "_LOADED_FILES", maps)
    maps.write_text(line.format("/opt/rocm/lib/libamdhip64.so.7") * 2)
    _sites.gpu_site(0, True)
    assert not recwarn
    maps.write_text(maps.read_text() + line.format("/my env/torch/lib/libamdhip64.so"))
    with pytest.warns(RuntimeWarning, match=r"/my env/torch/lib/libamdhip64.so, /opt/rocm/lib"):
        _sites.gpu_site(1, True)
