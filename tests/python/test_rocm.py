"""What the bindings do with the frameworks' ROCm builds, as far as that shows without a device."""

import ctypes
import sys
from contextlib import nullcontext
from types import SimpleNamespace

import numpy
import pytest
import torch

from caulk import _core, _gpus
from caulk._plain_arrays import library_of
from caulk._plans import CholeskyProblem, Site
from caulk.torch._rnn_call import allows_tf32
from caulk.torch._tensors import site_and_stream

BACKENDS = [(False, _core.BACKEND_CUDA), (True, _core.BACKEND_HIP)]


@pytest.fixture(autouse=True)
def forgetting_sites():
    _gpus.gpu_site.cache_clear()


@pytest.mark.parametrize(("is_amd", "backend"), BACKENDS)
def test_a_tensor_goes_to_the_back_end_that_pytorch_was_built_for(monkeypatch, is_amd, backend):
    monkeypatch.setattr(torch.version, "hip", "7.1" if is_amd else None)
    monkeypatch.setattr(torch._C, "_cuda_getCurrentRawStream", lambda index: 100 + index, raising=False)
    assert site_and_stream(SimpleNamespace(is_cuda=True, get_device=lambda: 3)) == (Site(backend, 3), 103)


def test_networks_on_rocm_take_tf32_from_the_setting_for_products(monkeypatch, matmul_settings):
    monkeypatch.setattr(torch.version, "hip", "7.1")
    torch.backends.cudnn.rnn.fp32_precision = "tf32"
    assert not allows_tf32()
    matmul_settings.fp32_precision = "tf32"
    assert allows_tf32()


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
    rocm, array = 10, numpy.zeros((3, 4), "float32")[:, ::2]
    capsule = array.__dlpack__()
    contents = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    tensor = contents(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")
    device_type = ctypes.c_int32.from_address(tensor + ctypes.sizeof(ctypes.c_void_p))
    assert device_type.value == 1
    device_type.value = rocm
    assert _core.address_and_strides(capsule) == (array.ctypes.data, (4, 2))


@pytest.mark.parametrize(
    ("version", "backend"),
    [("PJRT C API\ncuda 13000", _core.BACKEND_CUDA), ("PJRT C API\nrocm 70100", _core.BACKEND_HIP)],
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
    if _core.device_count(_core.BACKEND_HIP) > 0:
        pytest.skip("there is a device")
    with pytest.raises(_core.Error, match=r"no HIP (device|back end)"):
        _core.CholeskyPlan(*Site(_core.BACKEND_HIP, 0), CholeskyProblem(_core.F32, 2, 1)._asdict())


def test_a_second_hip_runtime_gets_a_warning(monkeypatch, tmp_path, recwarn):
    line = "7f00-7f01 r-xp 00000000 fe:00 12    {}\n"
    maps = tmp_path / "maps"
    monkeypatch.setattr(_gpus, "_LOADED_FILES", maps)
    maps.write_text(line.format("/opt/rocm/lib/libamdhip64.so.7") * 2)
    _gpus.gpu_site(0, True)
    assert not recwarn
    maps.write_text(maps.read_text() + line.format("/my env/torch/lib/libamdhip64.so"))
    with pytest.warns(RuntimeWarning, match=r"/my env/torch/lib/libamdhip64.so, /opt/rocm/lib"):
        _gpus.gpu_site(1, True)
