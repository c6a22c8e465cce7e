# Every target builds what it needs in $(VENV). Needs Python 3.11 or later: make PYTHON=python3.12 demo
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PIP_INSTALL := -m pip install --quiet --disable-pip-version-check
INSTALL := $(BIN)/python $(PIP_INSTALL) --editable
# The oldest releases have no wheels for the latest Pythons.
OLDEST_PYTHON ?= $(PYTHON)
# What depends most on other libraries: reading, compiling, saving, and scikit-learn's interface.
QUICK ?= tests/sources tests/numerics tests/sklearn tests/contract/test_released.py tests/accuracy/test_exact.py

.PHONY: demo test test-oldest test-newest lint wheel bench clean
# Two installs at once would corrupt the environment, and anything beside a benchmark spoils its times.
.NOTPARALLEL:

demo: $(VENV)/runtime.stamp
	$(BIN)/leastwise fit examples/penguins.csv "body_mass_g ~ flipper_length_mm + species + sex"

test: $(VENV)/extra-test.stamp
	$(BIN)/python -m pytest

# The quick tests with the oldest release of each requirement that pyproject.toml allows.
test-oldest: $(VENV)-oldest/installed.stamp
	$(VENV)-oldest/bin/python -m pytest $(QUICK)

# The quick tests with the newest Python and packages, as they are when the environment is made.
test-newest: $(VENV)-newest/installed.stamp
	$(VENV)-newest/bin/python -m pytest $(QUICK)

lint: $(VENV)/extra-lint.stamp
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

# Builds the wheel, installs it in a clean environment outside the checkout, and runs the main job there.
wheel: $(VENV)/created.stamp
	set -e; away=$$(mktemp -d); trap 'rm -rf "$$away"' EXIT; \
	$(BIN)/python -m pip wheel --quiet --disable-pip-version-check --no-deps --wheel-dir "$$away" .; \
	cp examples/penguins.csv "$$away"; $(PYTHON) -m venv "$$away/env"; cd "$$away"; \
	env/bin/python -m pip install --quiet --disable-pip-version-check leastwise-*.whl; \
	env/bin/leastwise fit penguins.csv body_mass_g --save mass.lw; \
	env/bin/leastwise predict mass.lw penguins.csv -o mass.parquet; \
	env/bin/leastwise audit penguins.csv body_mass_g --html audit.html

# make bench ONLY="csv parquet" runs the workloads whose names contain one of the words.
bench: $(VENV)/extra-bench.stamp
	$(BIN)/python -m benchmarks $(ONLY)

clean:
	rm -rf $(VENV) $(VENV)-oldest $(VENV)-newest .hypothesis .*_cache

# A stamp is written last, so a step that was interrupted runs again.
$(VENV)/created.stamp:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("leastwise needs Python 3.11 or later. Name one with PYTHON=...")'
	$(PYTHON) -m venv $(VENV)
	@touch $@

$(VENV)/runtime.stamp: pyproject.toml $(VENV)/created.stamp
	$(INSTALL) .
	@touch $@

$(VENV)/extra-%.stamp: pyproject.toml $(VENV)/created.stamp
	$(INSTALL) ".[$*]"
	@touch $@ $(VENV)/runtime.stamp

$(VENV)-oldest/installed.stamp: pyproject.toml .ci/floors.py
	$(OLDEST_PYTHON) -m venv --clear $(@D)
	$(@D)/bin/python .ci/floors.py > $(@D)/floors.txt
	$(@D)/bin/python $(PIP_INSTALL) --no-compile --prefer-binary --constraint $(@D)/floors.txt --editable ".[test]"
	@touch $@

$(VENV)-newest/installed.stamp: pyproject.toml .ci/newest-python
	bash .ci/newest-python $(abspath $(@D)) $(PYTHON)
	$(@D)/bin/python $(PIP_INSTALL) --no-compile --prefer-binary --editable ".[test]"
	@touch $@
