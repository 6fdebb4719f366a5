# The ways in. Each installs what it needs; CMakePresets.json has the builds themselves.
SHELL := bash
.SHELLFLAGS := -eu -o pipefail -c
.NOTPARALLEL:
.PHONY: demo test test-kernels test-arm test-arm-build test-hip test-hip-build lint format sanitized-builds sanitize \
  test-install test-libraries wheel bench clean

TEXT ?= LICENSE
# Through the environment and unexpanded, so that any file name stays a file name.
override TEXT := $(value TEXT)
export TEXT
export PATH := $(CURDIR)/.venv/bin:$(PATH)

PRESET := develop
BUILD := build/$(PRESET)
ALONE := tests/python/test_full_gpu.py
JOBS := $(shell nproc)
HIP_TARGETS := gfx90a gfx942 gfx1100 gfx1151 gfx1201
WHEEL_ARCHITECTURES := all
# NVIDIA's driver, on a PC, a Jetson and under WSL, and then AMD's.
GPU_DRIVERS := $(wildcard /dev/nvidiactl /dev/nvmap /dev/dxg /dev/kfd)
CONFIGURE_ALL := cmake --preset $(PRESET) -DCAULK_BUILD_PYTHON=ON -DPython_EXECUTABLE="$(CURDIR)/.venv/bin/python" \
  $(CMAKE_OPTIONS)

# With a GPU it shares the tests' build, whose kernels take long.
demo: PRESET := $(if $(GPU_DRIVERS),$(PRESET),this-cpu)
demo:
	scripts/set-up library
	cmake --preset $(PRESET) -DCAULK_BUILD_TESTS=OFF -DCAULK_BUILD_BENCH=OFF -DCAULK_BUILD_PYTHON=OFF \
	  -DCAULK_BUILD_COMMAND=OFF
	cmake --build build/$(PRESET) --target char_lstm -j $(JOBS)
	build/$(PRESET)/examples/char_lstm "$$TEXT"

test:
	scripts/set-up library tests python_tests
	$(CONFIGURE_ALL)
	cmake --build $(BUILD) -j $(JOBS)
	ctest --preset $(PRESET) -j 2
	PYTHONPATH=$(BUILD)/python CAULK_TEST_BUILD=$(BUILD) pytest -n 2 --ignore $(ALONE)
	PYTHONPATH=$(BUILD)/python pytest $(ALONE)

# Needs nvcc but no GPU. It makes machine code, and fails if a tuned kernel spills.
test-kernels:
	scripts/set-up library tests python_tests
	$(CONFIGURE_ALL)
	cmake --build $(BUILD) --target caulk_machine_code -j $(JOBS)

# One test starts its own program again, which an emulated process cannot do.
test-arm:
	scripts/set-up library arm
	cmake --preset arm
	cmake --build build/arm -j $(JOBS) --target caulk_tests
	qemu-aarch64 -L /usr/aarch64-linux-gnu build/arm/tests/caulk_tests --gtest_brief=1 --gtest_filter='-*AsTheProcessExits*'

# One operation's kernels, which refuse to compile if they would be scalar.
test-arm-build:
	scripts/set-up library arm
	cmake --preset arm
	cmake --build build/arm --target src/CMakeFiles/caulk_core.dir/cpu/gemm/variants.cpp.o

# For a machine with ROCm, whatever else it has.
test-hip:
	$(MAKE) test PRESET=hip

# For one without: compiles and links for each of HIP_TARGETS, and runs the tests that need no GPU.
test-hip-build:
	scripts/set-up library tests lint hip
	cmake --preset small-rocm -DCAULK_HIP_ARCHITECTURES="$$(tr ' ' ';' <<<'$(HIP_TARGETS)')"
	cmake --build build/small-rocm -j $(JOBS) --target caulk_tests caulk_hip_runtime_tests char_lstm
	build/small-rocm/tests/caulk_tests --gtest_brief=1 --gtest_filter='Context.*:*/hip'
	build/small-rocm/tests/hip/caulk_hip_runtime_tests --gtest_brief=1
	build/small-rocm/examples/char_lstm LICENSE 1 | grep 'no HIP device can be used'
	python scripts/kernel_resources.py build/small-rocm/src/libcaulk.so $(HIP_TARGETS)
	python scripts/tidy.py build/small-rocm src/gpu/vendor tests/hip src/gpu/portable/gemm/kernels.cu

lint:
	scripts/set-up library tests python_tests lint
	$(CONFIGURE_ALL)
	scripts/sources | xargs clang-format --dry-run --Werror
	python scripts/check_includes.py .
	ruff check
	ruff format --check
	if python -c 'import jax' 2>/dev/null; then mypy; else mypy --exclude jax; fi
	python scripts/tidy.py $(BUILD)

format:
	scripts/set-up lint
	scripts/sources | xargs clang-format -i
	ruff format

sanitized-builds:
	scripts/set-up library tests
	cmake --preset sanitize
	cmake --build --preset sanitize -j $(JOBS)
	cmake --preset races
	cmake --build --preset races -j $(JOBS)

sanitize: sanitized-builds
	ctest --preset sanitize -j $(JOBS)
	build/races/tests/caulk_tests --gtest_filter='*Threads*'

# It builds the library three more times, which takes seconds where ccache has seen the first build.
test-install:
	scripts/set-up library tests python_tests lint compiler_cache
	$(CONFIGURE_ALL)
	cmake --build $(BUILD) --target caulk caulk_command -j $(JOBS)
	CAULK_TEST_BUILD=$(BUILD) pytest tests/install

# Other people's libraries, from PyPI, train under `python -m caulk`.
test-libraries:
	scripts/set-up library tests python_tests other_libraries
	$(CONFIGURE_ALL)
	cmake --build $(BUILD) -j $(JOBS)
	PYTHONPATH=$(CURDIR)/$(BUILD)/python pytest tests/libraries

# For Python 3.12 and later, in dist/. It is then tried in a new environment.
wheel:
	scripts/set-up library wheel
	rm -rf build/wheel-trial
	pip wheel . --no-deps --wheel-dir build/wheel-trial -Cbuild-dir=build/wheel -Cwheel.py-api=cp312 \
	  -Ccmake.version='>=3.26' -Ccmake.define.CAULK_CUDA=ON -Ccmake.define.CAULK_CUDA_ARCHITECTURES='$(WHEEL_ARCHITECTURES)'
	auditwheel repair --wheel-dir build/wheel-trial/repaired build/wheel-trial/*.whl
	python -m venv build/wheel-trial/environment
	build/wheel-trial/environment/bin/pip install --quiet numpy build/wheel-trial/repaired/*.whl
	build/wheel-trial/environment/bin/python -I tests/install/lstm_and_cholesky.py >/dev/null
	build/wheel-trial/environment/bin/caulk info
	install -D -m 644 -t dist build/wheel-trial/repaired/*.whl

# Needs a GPU and cuDNN. It rewrites the manual's tables of figures.
bench:
	scripts/set-up library tests python_tests peers
	$(CONFIGURE_ALL)
	cmake --build $(BUILD) -j $(JOBS)
	for device in cuda cpu; do PYTHONPATH=$(BUILD)/python python bench/run.py --build $(BUILD) --device $$device; done
	python bench/publish.py

clean:
	rm -rf build
