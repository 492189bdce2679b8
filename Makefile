PYTHON ?= python3
export PATH := $(CURDIR)/.venv/bin:$(PATH)
# The test environments are compiled as their modules are first imported, which must be kept.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint test-quick test-slow test-pyfeat test-versions

# Extract the bundled corpus's features, train the heads and write reports/index.html.
demo: .venv/installed
	.venv/bin/dvc repro

test: lint test-quick

lint: .venv/installed-dev
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports

PYTEST = OMP_NUM_THREADS=1 .venv/bin/pytest --numprocesses 2 --dist worksteal
test-quick: .venv/installed-dev
	$(PYTEST) -m 'not slow'

test-slow: .venv/installed-dev
	$(PYTEST) -m slow

# py-feat needs a torchvision that matches its torch, so it gets an environment of its own.
test-pyfeat: .venv-pyfeat/installed
	.venv-pyfeat/bin/pytest tests/pipeline/extractors/test_pyfeat.py

# A short real job on the lowest versions that pyproject.toml allows, and on the newest. Each takes a download of torch.
JOB = tests/workspace/test_manual.py tests/workspace/features/test_adapters.py tests/formats tests/manifests \
	tests/pipeline/test_stored_values.py tests/pipeline/media/test_clock.py tests/workspace/commands/test_transcribe.py
test-versions: test-versions-lowest-direct test-versions-highest

test-versions-%:
	rm -rf .venv-$* && $(PYTHON) -m venv .venv-$*
	.venv-$*/bin/pip install --quiet uv pytest hypothesis openpyxl
	.venv-$*/bin/uv pip install --quiet --python .venv-$* --resolution $* --editable .
	OMP_NUM_THREADS=1 .venv-$*/bin/pytest --quiet $(JOB)

.venv/installed: pyproject.toml constraints.txt
	test -x .venv/bin/pip || $(PYTHON) -m venv .venv
	.venv/bin/pip install --quiet --constraint constraints.txt --editable .
	touch $@

.venv/installed-dev: pyproject.toml constraints.txt
	test -x .venv/bin/pip || $(PYTHON) -m venv .venv
	.venv/bin/pip install --quiet --no-compile --constraint constraints.txt --editable '.[dev]'
	touch .venv/installed $@

.venv-pyfeat/installed: pyproject.toml
	test -x .venv-pyfeat/bin/pip || $(PYTHON) -m venv .venv-pyfeat
	.venv-pyfeat/bin/pip install --quiet --no-compile torch==2.14.1 torchvision==0.29.1 py-feat==2.1.5 pytest hypothesis --editable '.[pyfeat]'
	touch $@
