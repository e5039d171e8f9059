# Every target sets up what it needs in .venv.
PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin

.PHONY: demo test simulated lint bench extras wheel

demo: .venv/.base
	$(BIN)/fastaug train

# One thread for each worker. Tests of an extra that is not installed are skipped.
test: .venv/.dev
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest -q --numprocesses auto --maxprocesses 4 --dist loadfile

# The GPU tests, the commands and the benchmark suites on a simulated V100 and H100: see docs/testing.md.
# The kernels and the transforms run the same code on both, so one card tests them.
SIMULATE := OMP_NUM_THREADS=1 $(BIN)/python -m pytest -q -m gpu --numprocesses auto --maxprocesses 4 --dist worksteal
simulated: .venv/.dev
	SIMULATED_CUDA=70 $(SIMULATE)
	SIMULATED_CUDA=90 $(SIMULATE) --ignore tests/kernels --ignore tests/augment

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: .venv/.dev
	$(BIN)/pip install --quiet --editable ".[bench]"
	$(BIN)/python -m bench $(if $(DATA),--data "$(DATA)") $(ARGS)

wheel:
	PYTHON=$(PYTHON) bash scripts/try-install.sh

# FFCV is compiled, and needs apt. The corruptions' own OpenCV would overwrite its headless one.
# The tests' S3 server, moto, must take the botocore that s3fs chose, or pip tries hundreds of versions.
extras: .venv/.dev
	$(BIN)/pip install --quiet --editable ".[dali,autoattack,heic,tensorboard]" scikit-image
	PYTHON=$(BIN)/python bash scripts/install-ffcv.sh
	$(BIN)/pip install --quiet --no-deps imagecorruptions-imaug
	$(BIN)/pip install --quiet --editable ".[dev,remote]"
	$(BIN)/pip install --quiet "moto[s3]" flask flask-cors \
		$$($(BIN)/python -c 'from botocore import __version__ as v; print(f"botocore=={v} boto3=={v}")')

.venv/.base: pyproject.toml
	test -d .venv || $(PYTHON) -m venv .venv
	$(BIN)/pip install --editable .
	touch $@

.venv/.dev: .venv/.base
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@
