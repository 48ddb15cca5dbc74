# make               builds build/migrate
# make demo          catches and mends a mistake in a recipe, and migrates a small model with it
# make docs          builds the manual as a site, in build/site
# make install       installs the command and the C++ library under PREFIX
# make wheel         builds a manylinux wheel into dist/
# make gpu-kit       packs a wheel, the GPU tests and a GPU benchmark into dist/gpu-kit
#
# make test          runs the unit and end-to-end tests
# make test-hub      runs the examples on pretrained models, which it downloads (1.6 GB)
# make test-peers    resumes training and reads quantized weights, in the libraries that wrote them
# make test-install  installs in each way, and tests the result
# make test-cluster  runs --distributed on four hosts, under torchrun and Slurm; it needs root
# make test-arm      cross-compiles for aarch64, and runs the unit tests under qemu
# make test-posix    runs `make test` without the system calls that only Linux has
# make lint          runs the formatters' checks, clang-tidy, mypy and actionlint, and builds the site
# make fuzz          runs each fuzzer for FUZZ_SECONDS; FUZZ=pickle picks one
# make bench         times it beside a plain copy, Python scripts and other tools
# make bench-verify  measures `verify` and `suggest` on real pairs of models
#
# Each installs what it needs into .env, once. SETUP says how: a conda tool, `debian` for -dev
# packages and a virtual environment, or `none` to use what is already on the path.
# llama.cpp needs a conda tool, or LLAMA_CPP set to a folder with its programs.
SETUP ?= $(firstword $(foreach tool,micromamba mamba conda,$(shell command -v $(tool))) debian)
JOBS ?= $(shell nproc)
BUILD ?= build
PREFIX ?= /usr/local
# One source file a component halves a clean build. While editing, pass -DCMAKE_UNITY_BUILD=OFF.
CMAKE_FLAGS ?=
FUZZ ?= $(patsubst tests/fuzz/%_fuzzer.cc,%,$(wildcard tests/fuzz/*_fuzzer.cc))
FUZZ_SECONDS ?= 600

SHELL := bash
.SHELLFLAGS := -eu -o pipefail -c
.NOTPARALLEL:
.PHONY: all demo test test-unit test-e2e test-hub test-gpu bench bench-suggest sanitize fuzz lint format clean
.PHONY: install wheel wheel-tools test-install test-peers test-cluster test-arm test-posix
.PHONY: bench-verify gpu-kit docs

ifneq ($(SETUP),none)
TOOLS := $(CURDIR)/.env/$(if $(filter debian,$(SETUP)),venv,conda)
STAMP := .env/$(notdir $(TOOLS))
BUILD_TOOLS := $(STAMP)-build.stamp
TEST_TOOLS := $(STAMP)-test.stamp
LINT_TOOLS := $(STAMP)-lint.stamp
TENSORFLOW := .env/tensorflow.stamp
PEERS := .env/peers.stamp
PEERS_PYTHON ?= $(CURDIR)/.env/peers/bin/python
LLAMA_TOOLS := $(if $(LLAMA_CPP),,.env/llama-cpp.stamp)
XFS := .env/xfs.stamp
PAIRS := .env/pairs.stamp
PAIRS_PYTHON ?= $(CURDIR)/.env/pairs/bin/python
CLANG := .env/fuzz.stamp
WHEEL_TOOLS := .env/manylinux.stamp
SYSTEM_LIBRARIES := .env/system.stamp
CLUSTER := .env/cluster.stamp
AARCH64 := .env/aarch64.stamp
DOCS_TOOLS := .env/docs.stamp
MKDOCS ?= .env/docs/bin/mkdocs
FUZZ_CXX ?= $(if $(filter debian,$(SETUP)),clang++-19,$(CURDIR)/.env/fuzz/bin/clang++)
FIND_TOOLS := -DCMAKE_PREFIX_PATH="$(TOOLS)"
export PATH := $(TOOLS)/bin:$(PATH)
endif
FUZZ_CXX ?= clang++
MKDOCS ?= mkdocs
MANYLINUX := $(CURDIR)/.env/manylinux
PEERS_PYTHON ?= python3
PAIRS_PYTHON ?= python3
export override LLAMA_CPP := $(abspath $(or $(LLAMA_CPP),.env/llama-cpp/bin))
export MIGRATE := $(abspath $(BUILD))/migrate

CONFIGURE = cmake -G Ninja --log-level=WARNING $(FIND_TOOLS) \
	-DCMAKE_UNITY_BUILD=ON -DCMAKE_UNITY_BUILD_BATCH_SIZE=0 $(CMAKE_FLAGS)
# The flags are g++'s, and libstdc++ 12's stable_sort calls a function that it deprecates.
TIDY_FLAGS = -Wno-unknown-warning-option -Wno-deprecated-declarations
TORCH_INCLUDES = $$(python3 frontends/python/find_torch.py | \
	sed 's,.*,-isystem &/include -isystem &/include/torch/csrc/api/include,')
SOURCES = git ls-files --cached --others --exclude-standard

all: $(BUILD_TOOLS)
	$(CONFIGURE) -B $(BUILD)
	cmake --build $(BUILD) -j $(JOBS)

demo: $(BUILD_TOOLS)
	$(CONFIGURE) -B $(BUILD)
	cmake --build $(BUILD) -j $(JOBS) --target migrate regraft_python
	python3 examples/demo/demo.py

docs: $(DOCS_TOOLS)
	NO_MKDOCS_2_WARNING=1 $(MKDOCS) build --strict --site-dir $(BUILD)/site

install: all
	cmake --install $(BUILD) --prefix $(PREFIX)

# cibuildwheel does the same for each Python, by pyproject.toml. The LibTorch that `make` installed
# lends its headers, which saves a download.
WHEEL_PYTHON ?= $(MANYLINUX)/bin/python
WHEEL_FOLDER ?= dist
wheel: wheel-tools
	rm -rf $(BUILD)/wheel
	REGRAFT_TORCH_ROOT="$$(python3 frontends/python/find_torch.py)" \
		CMAKE_TOOLCHAIN_FILE=$(CURDIR)/cmake/wheel/toolchain.cmake \
		$(WHEEL_PYTHON) -m pip wheel --wheel-dir $(BUILD)/wheel .
	$(MANYLINUX)/bin/python cmake/wheel/repair.py $(BUILD)/wheel/*.whl $(WHEEL_FOLDER)

wheel-tools: $(BUILD_TOOLS) $(WHEEL_TOOLS)

KIT := dist/gpu-kit
gpu-kit: wheel-tools
	rm -rf $(KIT)
	$(MAKE) wheel WHEEL_FOLDER=$(KIT)
	$(WHEEL_PYTHON) -m pip download --quiet --no-deps --only-binary=:all: --dest $(KIT) 'numpy>=2,<3'
	python3 tests/gpu/pack.py $(KIT)

test-install: wheel-tools $(TEST_TOOLS) $(SYSTEM_LIBRARIES)
	python3 -m pytest tests/install

test-cluster: all $(TEST_TOOLS) $(CLUSTER)
	python3 -m pytest tests/cluster

test-arm: $(BUILD_TOOLS) $(AARCH64)
	$(CONFIGURE) -B $(BUILD)-arm --toolchain cmake/aarch64.cmake -DCMAKE_PREFIX_PATH= \
		-DREGRAFT_PYTHON_PACKAGE=OFF -DREGRAFT_C10D=OFF
	cmake --build $(BUILD)-arm -j $(JOBS) --target migrate regraft-hdf5 unit_tests
	ctest --test-dir $(BUILD)-arm -j $(JOBS) --output-on-failure --no-tests=error

test-posix:
	$(MAKE) test BUILD=$(BUILD)-posix CMAKE_FLAGS="$(CMAKE_FLAGS) -DREGRAFT_PLAIN_POSIX=ON"

test: test-unit test-e2e

test-unit: all
	cmake --build $(BUILD) -j $(JOBS) --target unit_tests
	ctest --test-dir $(BUILD) -j $(JOBS) --output-on-failure --no-tests=error

test-e2e: all $(TEST_TOOLS) $(TENSORFLOW)
	OMP_NUM_THREADS=1 python3 -m pytest --numprocesses $(JOBS) --dist loadfile

test-hub: $(LLAMA_TOOLS) all $(TEST_TOOLS)
	python3 -m pytest -m hub --capture=no

test-peers: $(LLAMA_TOOLS) all $(PEERS)
	OMP_NUM_THREADS=1 $(PEERS_PYTHON) -m pytest tests/peers --numprocesses $(JOBS) --dist loadfile

# On a machine with a GPU. CUDA_PYTHON has a CUDA build of torch, pytest and safetensors.
CUDA_PYTHON ?= python3
test-gpu: $(BUILD_TOOLS)
	$(CUDA_PYTHON) -c 'import torch; assert torch.cuda.is_available(), "torch sees no GPU"'
	$(CONFIGURE) -B $(BUILD)-cuda \
		-DREGRAFT_TORCH_ROOT="$$($(CUDA_PYTHON) -c 'import torch; print(torch.__path__[0])')"
	cmake --build $(BUILD)-cuda -j $(JOBS)
	MIGRATE=$(abspath $(BUILD))-cuda/migrate $(CUDA_PYTHON) -m pytest tests/e2e/test_gpu.py

# docs/performance.md has the method. BENCH_FOLDER is on the disk to measure, and needs 32 GB.
BENCH_FOLDER ?= $(BUILD)/bench
BENCH_FLAGS ?= --rivals .env/rivals
bench: all $(PEERS) $(XFS)
	PEERS_PYTHON=$(PEERS_PYTHON) python3 tests/bench/bench.py --migrate $(MIGRATE) --folder $(BENCH_FOLDER) $(BENCH_FLAGS)

bench-suggest: all $(TEST_TOOLS)
	python3 tests/bench/suggest/score.py

bench-verify: all $(PAIRS)
	PYTHONPATH=$(abspath $(BUILD))/python $(PAIRS_PYTHON) tests/bench/verify/score_pairs.py
	PYTHONPATH=$(abspath $(BUILD))/python $(PAIRS_PYTHON) tests/bench/verify/real_size.py

# Every unit test under ASan and UBSan, and the executor's under TSan on the plain POSIX path.
sanitize: $(BUILD_TOOLS)
	$(CONFIGURE) -B $(BUILD)-asan -DCMAKE_BUILD_TYPE=None -DREGRAFT_SANITIZE=address,undefined
	cmake --build $(BUILD)-asan -j $(JOBS) --target unit_tests
	ctest --test-dir $(BUILD)-asan -j $(JOBS) --output-on-failure --no-tests=error
	$(CONFIGURE) -B $(BUILD)-tsan -DCMAKE_BUILD_TYPE=None -DREGRAFT_SANITIZE=thread \
		-DREGRAFT_PLAIN_POSIX=ON
	cmake --build $(BUILD)-tsan -j $(JOBS) --target test_execute
	ctest --test-dir $(BUILD)-tsan --output-on-failure --no-tests=error -R '^execute$$'

# Under ASan and UBSan. The corpus stays for the next run, and a finding is saved beside it.
fuzz: $(TEST_TOOLS) $(TENSORFLOW) $(CLANG)
	$(CONFIGURE) -B $(BUILD)-fuzz -DCMAKE_CXX_COMPILER="$(FUZZ_CXX)" -DCMAKE_BUILD_TYPE=None \
		-DCMAKE_CXX_FLAGS=-O1 -DREGRAFT_SANITIZE=address,undefined,fuzzer-no-link
	cmake --build $(BUILD)-fuzz -j $(JOBS) --target $(FUZZ:%=fuzz_%)
	python3 tests/fuzz/seeds.py $(BUILD)-fuzz/corpus
	cd $(BUILD)-fuzz && printf '%s\n' $(FUZZ) | xargs -t -P $(JOBS) -I NAME \
		env tests/fuzz/fuzz_NAME corpus/NAME -max_total_time=$(FUZZ_SECONDS) -max_len=8192 \
			-timeout=25 -artifact_prefix=NAME- -print_final_stats=1 -verbosity=0 -print_funcs=0

# mypy takes a folder at a time, since scripts in different folders share names.
# fault.c replaces functions of libc, whose parameters have reserved names.
lint: all docs $(LINT_TOOLS)
	actionlint .github/workflows/*.yml docs/review-workflow.yml examples/chain/.github/workflows/*.yml
	$(SOURCES) '*.cc' '*.c' '*.h' | xargs clang-format --dry-run --Werror
	ruff check
	ruff format --check
	{ $(SOURCES) '*.py' ':!tests'; $(SOURCES) 'tests/bench/*.py' 'tests/gpu/*.py'; } | \
		xargs -r dirname | sort -u | xargs -r -n 1 mypy
	run-clang-tidy -quiet -j $(JOBS) -p $(BUILD) $(TIDY_FLAGS:%=-extra-arg=%)
	clang-tidy -quiet '-checks=-readability-inconsistent-*' tests/e2e/fault.c --
	clang-tidy -quiet engine/platform/posix.cc -- -std=c++20 -I .
	clang-tidy -quiet frontends/python/launcher.cc -- -std=c++20 -DREGRAFT_PYTHON_VERSION='"3.12"'
	clang-tidy -quiet examples/cpp/load_model.cc -- -std=c++20 -I frontends/cpp $(TORCH_INCLUDES)

format: $(LINT_TOOLS)
	$(SOURCES) '*.cc' '*.c' '*.h' | xargs clang-format -i
	ruff check --select I --fix
	ruff format

clean:
	rm -rf $(BUILD) $(BUILD)-asan $(BUILD)-tsan $(BUILD)-fuzz $(BUILD)-cuda $(BUILD)-arm $(BUILD)-posix

ifneq ($(SETUP),none)
$(BUILD_TOOLS): environment.yml
	@bash cmake/setup.sh build "$(SETUP)" "$(TOOLS)"
	@touch $@

$(TEST_TOOLS): $(BUILD_TOOLS) tests/environment.yml tests/requirements.txt
	@bash cmake/setup.sh test "$(SETUP)" "$(TOOLS)"
	@touch $@

$(LINT_TOOLS): $(TEST_TOOLS) tests/environment-lint.yml
	@bash cmake/setup.sh lint "$(SETUP)" "$(TOOLS)"
	@touch $@

# The other tiers each have a folder of their own.
$(TENSORFLOW): tests/environment-tensorflow.yml
$(PEERS): $(TEST_TOOLS) $(wildcard tests/peers/requirements*.txt)
.env/llama-cpp.stamp: tests/peers/environment-llama-cpp.yml
$(PAIRS): $(TEST_TOOLS) $(wildcard tests/bench/verify/requirements*.txt)
$(WHEEL_TOOLS): $(wildcard cmake/wheel/*.yml)
$(CLANG): tests/fuzz/environment.yml
$(DOCS_TOOLS): $(BUILD_TOOLS) docs/requirements.txt
.env/%.stamp:
	@bash cmake/setup.sh $* "$(SETUP)" "$(CURDIR)/.env/$*"
	@mkdir -p .env && touch $@
endif
