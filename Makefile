# The ways in. Each installs what it needs; CMakePresets.json has the builds themselves.
SHELL := bash
.SHELLFLAGS := -eu -o pipefail -c
.NOTPARALLEL:
.PHONY: demo test lint format sanitize test-install bench clean

TEXT ?= LICENSE
# Through the environment and unexpanded, so that any file name stays a file name.
override TEXT := $(value TEXT)
export TEXT
export PATH := $(CURDIR)/.venv/bin:$(PATH)

BUILD := build/develop
ALONE := tests/python/test_full_gpu.py
JOBS := $(shell nproc)
CONFIGURE_ALL := cmake --preset develop -DCAULK_BUILD_PYTHON=ON -DPython_EXECUTABLE="$(CURDIR)/.venv/bin/python"

demo:
	scripts/set-up library
	cmake --preset develop -DCAULK_BUILD_TESTS=OFF -DCAULK_BUILD_BENCH=OFF -DCAULK_BUILD_PYTHON=OFF
	cmake --build $(BUILD) --target char_lstm -j $(JOBS)
	$(BUILD)/examples/char_lstm "$$TEXT"

test:
	scripts/set-up library tests
	$(CONFIGURE_ALL)
	cmake --build $(BUILD) -j $(JOBS)
	ctest --preset develop -j 2
	PYTHONPATH=$(BUILD)/python CAULK_TEST_DEMO=$(BUILD)/examples/char_lstm pytest -n 2 --ignore $(ALONE)
	PYTHONPATH=$(BUILD)/python pytest $(ALONE)

lint:
	scripts/set-up library tests lint
	$(CONFIGURE_ALL)
	scripts/sources | xargs clang-format --dry-run --Werror
	ruff check
	ruff format --check
	if python -c 'import jax' 2>/dev/null; then mypy; else mypy --exclude jax; fi
	python scripts/tidy.py $(BUILD)

format:
	scripts/set-up lint
	scripts/sources | xargs clang-format -i
	ruff format

sanitize:
	scripts/set-up library tests
	cmake --preset sanitize
	cmake --build --preset sanitize -j $(JOBS)
	ctest --preset sanitize -j $(JOBS)
	cmake --preset races
	cmake --build --preset races -j $(JOBS)
	build/races/tests/caulk_tests --gtest_filter='*Threads*'

# The wheel is built without CUDA and barely optimised, since its kernels take minutes to compile again.
test-install:
	scripts/set-up library tests
	rm -rf build/installed
	$(CONFIGURE_ALL)
	cmake --build $(BUILD) --target caulk -j $(JOBS)
	cmake --install $(BUILD) --prefix build/installed/prefix
	cmake -S tests/consumer -B build/installed/consumer -G Ninja -DCMAKE_PREFIX_PATH="$(CURDIR)/build/installed/prefix"
	cmake --build build/installed/consumer
	pip install --quiet --target build/installed/python -C cmake.define.CAULK_CUDA=OFF \
	  -C cmake.build-type=None -C cmake.define.CMAKE_CXX_FLAGS=-Og .
	PYTHONPATH=build/installed/python CUDA_VISIBLE_DEVICES= pytest -q tests/python/test_{against_torch,docs}.py

# Needs a GPU and cuDNN. docs/performance.md has the commands for the rest.
bench:
	scripts/set-up library tests
	$(CONFIGURE_ALL)
	cmake --build $(BUILD) -j $(JOBS)
	$(BUILD)/bench/headline --json build/headline.json
	$(BUILD)/bench/options
	$(BUILD)/bench/gemm_gpu
	PYTHONPATH=$(BUILD)/python python bench/cholesky.py --json build/cholesky.json

clean:
	rm -rf build
