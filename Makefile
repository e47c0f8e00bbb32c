PYTHON ?= python3
# The newest Python, where the installation has to compile gensim.
WHEEL_PYTHON ?= python3.15

.PHONY: demo test test-fast test-wheel

demo: .venv-demo/installed
	@echo "Building fused.kv"
	@.venv-demo/bin/mmfuse build -o fused.kv

test: .venv-test/installed
	.venv-test/bin/ruff check .
	.venv-test/bin/ruff format --check .
	.venv-test/bin/lint-imports
	.venv-test/bin/mypy
	.venv-test/bin/pytest

test-fast: .venv-test/installed
	HF_HUB_OFFLINE=1 .venv-test/bin/pytest -m "not slow"

test-wheel: .venv-test/installed
	.venv-test/bin/python scripts/check_wheel.py --python $(WHEEL_PYTHON)

.venv-demo/installed: EXTRAS = train
.venv-test/installed: EXTRAS = train,report,spacy,test
.venv-%/installed: setup.py
	@echo "Creating $(@D)"
	@$(PYTHON) -m venv $(@D)
	@echo "Installing gensim_mmfuse[$(EXTRAS)]: downloads torch and may compile gensim, in a few minutes"
	@$(@D)/bin/pip install --quiet --disable-pip-version-check --progress-bar on -e ".[$(EXTRAS)]"
	@touch $@
