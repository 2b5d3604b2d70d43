# Shortcuts over CMake. `make run` needs nothing else first.

MODEL ?= HuggingFaceTB/SmolLM2-360M-Instruct
PROMPT ?= In two sentences, why is the sky blue?
BUILD ?= build
CMAKE_FLAGS ?=
JOBS ?= $(shell nproc)
export MODEL PROMPT

.PHONY: all run test lint clean
MAKEFLAGS += --no-print-directory

all:
	@scripts/install-packages.sh build
	@cmake -S . -B $(BUILD) --log-level=WARNING $(CMAKE_FLAGS)
	@cmake --build $(BUILD) --parallel $(JOBS)

run: all
	@printf '\n> %s\n' "$$PROMPT"
	@$(BUILD)/weir run "$$MODEL" -- "$$PROMPT"

.venv/installed: tests/requirements.txt
	@scripts/install-packages.sh test
	python3 -m venv .venv
	.venv/bin/python -m pip install --quiet -r tests/requirements.txt
	@touch $@

test: .venv/installed
	@scripts/install-packages.sh test
	@$(MAKE) all CMAKE_FLAGS="-DWEIR_TESTS=ON $(CMAKE_FLAGS)"
	@WEIR_BUILD=$(BUILD) .venv/bin/python -m pytest $(PYTEST_FLAGS)

C_FILES = $(shell find app bench examples include src tests -name '*.[ch]')

lint: .venv/installed
	@scripts/install-packages.sh test lint
	@cmake -S . -B $(BUILD) --log-level=WARNING -DWEIR_TESTS=ON $(CMAKE_FLAGS)
	@clang-format --dry-run --Werror $(C_FILES)
	.venv/bin/python -m ruff check
	.venv/bin/python -m ruff format --check
	.venv/bin/python -m mypy scripts bench
	@printf '%s\n' $(filter %.c,$(C_FILES)) | xargs -n 4 -P $(JOBS) clang-tidy --quiet -p $(BUILD) \
		--extra-arg=-fno-caret-diagnostics

clean:
	rm -rf $(BUILD)
