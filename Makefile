# Shortcuts over CMake. `make run` needs nothing else first.

MODEL ?= HuggingFaceTB/SmolLM2-360M-Instruct
PROMPT ?= In two sentences, why is the sky blue?
BUILD ?= build
CMAKE_FLAGS ?=
PREFIX ?= /usr/local
JOBS ?= $(shell nproc)
export MODEL PROMPT

# What the CUDA plug-in is compiled for, if there is nvcc. All architectures take minutes, and
# `native` builds no plug-in on a machine without a card.
CUDA_ARCHITECTURES ?= $(if $(shell command -v nvidia-smi),native,all)
run test test-aarch64 test-clang test-cuda tenstorrent test-tenstorrent lint: \
	CUDA_ARCHITECTURES = native
cuda-bundle package: CUDA_ARCHITECTURES = all
CONFIGURE = cmake -S . -B $(BUILD) --log-level=WARNING \
	-DWEIR_CUDA_ARCHITECTURES='$(CUDA_ARCHITECTURES)'

.PHONY: all run install package test test-aarch64 test-clang test-cuda cuda-bundle device-suite \
	tenstorrent test-tenstorrent fuzz coverage lint clean
MAKEFLAGS += --no-print-directory

all:
	@scripts/install-packages.sh build
	@$(CONFIGURE) $(CMAKE_FLAGS)
	@cmake --build $(BUILD) --parallel $(JOBS)

run: all
	@printf '\n> %s\n' "$$PROMPT"
	@$(BUILD)/weir run "$$MODEL" -- "$$PROMPT"

# Only root can bring the loader's list of libraries up to date, and a staged tree needs none.
install: all
	@cmake --install $(BUILD) --prefix $(patsubst '~/%,"$$HOME"'/%,'$(PREFIX)')
	@[ -n "$(DESTDIR)" ] || [ "$$(id -u)" != 0 ] || ldconfig

package: all
	@scripts/install-packages.sh package
	@cpack --config $(BUILD)/CPackConfig.cmake -B $(BUILD)

.venv/installed: tests/requirements.txt
	@scripts/install-packages.sh test
	python3 -m venv .venv
	.venv/bin/python -m pip install --quiet -r tests/requirements.txt
	@touch $@

test: .venv/installed
	@scripts/install-packages.sh build test
	@$(CONFIGURE) -DWEIR_TESTS=ON $(CMAKE_FLAGS)
	@cmake --build $(BUILD) --parallel $(JOBS)
	@WEIR_BUILD=$(BUILD) .venv/bin/python -m pytest --numprocesses $(JOBS) $(PYTEST_FLAGS)

CLANG_BUILD ?= $(BUILD)-clang
CLANG_TARGETS = weir weir-tensix test_team test_topology

# One build stands for both another compiler and another system. `lint` never sees the fallbacks,
# so clang-tidy gets them here.
test-clang: .venv/installed
	@scripts/install-packages.sh build test lint clang
	@$(CONFIGURE) $(CMAKE_FLAGS)
	@cmake --build $(BUILD) --parallel $(JOBS) --target weir
	@cmake -S . -B $(CLANG_BUILD) --log-level=WARNING -DWEIR_TESTS=ON -DWEIR_CUDA=OFF \
		-DCMAKE_C_COMPILER=clang -DCMAKE_CXX_COMPILER=clang++ -DWEIR_POSIX_ONLY=ON $(CMAKE_FLAGS)
	@cmake --build $(CLANG_BUILD) --parallel $(JOBS) --target $(CLANG_TARGETS)
	@clang-tidy --quiet -p $(CLANG_BUILD) --extra-arg=-fno-caret-diagnostics \
		$$(grep -l WEIR_LINUX src/base/*.c)
	@WEIR_BUILD=$(BUILD) WEIR_CLANG_BUILD=$(CLANG_BUILD) .venv/bin/python -m pytest \
		--numprocesses $(JOBS) tests/install/test_clang.py $(PYTEST_FLAGS)

AARCH64_BUILD ?= $(BUILD)-aarch64
AARCH64_TARGETS = weir test_base test_kernels test_ops test_latent test_recurrence test_formats

# `lint` never sees the code that only AArch64 compiles, so clang-tidy gets it here.
test-aarch64: .venv/installed
	@scripts/install-packages.sh build test lint aarch64
	@scripts/make-sysroot.sh $(AARCH64_BUILD)/sysroot
	@$(CONFIGURE) $(CMAKE_FLAGS)
	@cmake --build $(BUILD) --parallel $(JOBS) --target weir
	@cmake -S . -B $(AARCH64_BUILD) --log-level=WARNING -DWEIR_TESTS=ON -DWEIR_CUDA=OFF \
		-DCMAKE_TOOLCHAIN_FILE=cmake/aarch64.cmake --no-warn-unused-cli $(CMAKE_FLAGS)
	@cmake --build $(AARCH64_BUILD) --parallel $(JOBS) --target $(AARCH64_TARGETS)
	@clang-tidy --quiet -p $(AARCH64_BUILD) --extra-arg=-fno-caret-diagnostics \
		--extra-arg=-Wno-ignored-optimization-argument \
		src/backend/cpu/tiers.c src/backend/cpu/vector/attention.c src/base/system_linux.c
	@WEIR_BUILD=$(BUILD) WEIR_AARCH64_BUILD=$(AARCH64_BUILD) .venv/bin/python -m pytest \
		--numprocesses $(JOBS) tests/backend/test_aarch64.py $(PYTEST_FLAGS)

device-suite:
	@scripts/install-packages.sh build test
	@$(CONFIGURE) -DWEIR_TESTS=ON $(CMAKE_FLAGS)
	@cmake --build $(BUILD) --parallel $(JOBS) --target device_suite

# The default MODEL is not worth a download here.
test-cuda: device-suite
	@scripts/test-device.sh $(BUILD) $(if $(filter file,$(origin MODEL)),,"$$MODEL")

cuda-bundle: device-suite
	@rm -rf $(BUILD)/weir-cuda-tests
	@scripts/make-bundle.sh $(BUILD) $(BUILD)/weir-cuda-tests
	@tar -C $(BUILD) -czf $(BUILD)/weir-cuda-tests.tar.gz weir-cuda-tests
	@du -h $(BUILD)/weir-cuda-tests.tar.gz

# METALIUM is an SDK whose environment is already set. Without one, conda-forge's is installed.
# SIMULATOR is wolfpine or a libttsim.so, for conda-forge's; without one, the tests take a card.
TT_WORK = $(abspath $(BUILD))/tenstorrent
TT_RUN = $(if $(METALIUM),,'$(TT_WORK)/venv/bin/python' scripts/tenstorrent/run.py \
	--work '$(TT_WORK)' --simulator '$(SIMULATOR)' --)

tenstorrent:
	@scripts/install-packages.sh build test
	@$(if $(METALIUM),,scripts/tenstorrent/install.sh '$(TT_WORK)')
	@$(CONFIGURE) -DWEIR_METALIUM='$(or $(METALIUM),$(TT_WORK)/sdk)' $(CMAKE_FLAGS)
	@cmake --build $(BUILD) --parallel $(JOBS) --target weir weir-tenstorrent

test-tenstorrent: .venv/installed tenstorrent
	@$(CONFIGURE) -DWEIR_TESTS=ON $(CMAKE_FLAGS)
	@cmake --build $(BUILD) --parallel $(JOBS) --target tenstorrent_suite
	@WEIR_BUILD=$(BUILD) WEIR_TEST_TENSTORRENT=tenstorrent $(TT_RUN) .venv/bin/python -m pytest \
		tests/test_programs.py tests/backend/test_tenstorrent.py tests/engine/test_own_rounding.py \
		-k '(not test_program or test_tt_) $(if $(filter wolfpine,$(SIMULATOR)),and not (slow_ or own_rounding))' \
		$(PYTEST_FLAGS)

FUZZ_BUILD ?= $(BUILD)-fuzz

fuzz:
	@scripts/install-packages.sh build test clang
	@cmake -S . -B $(FUZZ_BUILD) --log-level=WARNING -DWEIR_FUZZ=ON -DCMAKE_C_COMPILER=clang \
		$(CMAKE_FLAGS)
	@cmake --build $(FUZZ_BUILD) --parallel $(JOBS) --target fuzzers
	@python3 scripts/fuzz.py $(FUZZ_BUILD) --jobs $(JOBS) $(FUZZ_FLAGS)

COVERAGE_BUILD ?= $(BUILD)-coverage

coverage:
	@[ ! -d $(COVERAGE_BUILD) ] || find $(COVERAGE_BUILD) -name '*.gcda' -delete
	@$(MAKE) test BUILD=$(COVERAGE_BUILD) CMAKE_FLAGS='-DWEIR_COVERAGE=ON $(CMAKE_FLAGS)'
	@python3 scripts/line_coverage.py $(COVERAGE_BUILD)

C_FILES = $(shell find app bench examples include src tests -name '*.[ch]')
CXX_FILES = $(shell find src tests -name '*.cu' -o -name '*.cuh' -o -name '*.cpp')

# The driver needs CUDA's headers, which only a machine with nvcc has.
CUDA_INCLUDE = $(wildcard $(dir $(realpath $(shell command -v nvcc)))../include)
TIDY_FILES = $(filter-out $(if $(CUDA_INCLUDE),,%/nvidia/driver.c),$(filter %.c,$(C_FILES)))

lint: .venv/installed
	@scripts/install-packages.sh test lint
	@$(CONFIGURE) -DWEIR_TESTS=ON $(CMAKE_FLAGS)
	@clang-format --dry-run --Werror $(C_FILES) $(CXX_FILES)
	.venv/bin/python -m ruff check
	.venv/bin/python -m ruff format --check
	.venv/bin/python -m mypy scripts bench
	@printf '%s\n' $(TIDY_FILES) | xargs -n 4 -P $(JOBS) clang-tidy --quiet -p $(BUILD) \
		--extra-arg=-fno-caret-diagnostics $(CUDA_INCLUDE:%=--extra-arg=-isystem%)

clean:
	rm -rf $(BUILD) $(AARCH64_BUILD) $(CLANG_BUILD) $(FUZZ_BUILD) $(COVERAGE_BUILD)
