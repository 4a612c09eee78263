PYTHON ?= python$(shell cat .python-version)

.PHONY: demo test check-python package-tree

demo: .venv/installed
	.venv/bin/pilotage demo $(ARGS)

test: .venv-test/installed package-tree
	.venv-test/bin/ruff check .
	.venv-test/bin/ruff format --check .
	.venv-test/bin/mypy
	PYTHONPATH=build/packages .venv-test/bin/lint-imports --no-cache
	.venv-test/bin/pytest -n 2 --dist loadfile $(ARGS)

.venv/installed: pyproject.toml .python-version | check-python
	$(PYTHON) -m venv .venv
	.venv/bin/pip install --quiet --editable '.[cpu]'
	touch $@

# Apart from the demo's environment, because the parity tests need PyTorch.
.venv-test/installed: pyproject.toml .python-version | check-python
	$(PYTHON) -m venv .venv-test
	.venv-test/bin/pip install --quiet --editable '.[cpu,dev,sitl,train]'
	touch $@

check-python:
	@$(PYTHON) -c 'import ensurepip' 2>/dev/null || { echo "Install $(PYTHON) with its venv module (ONNX Runtime has no build for 3.15), or pass PYTHON=python3.12." >&2; exit 1; }

# mypy and import-linter need the directories as they are installed: under one `pilotage`.
package-tree:
	rm -rf build/packages && mkdir -p build/packages/pilotage
	ln -s $(abspath $(wildcard api/*.py api/py.typed) onboard ground calibration simulator models) build/packages/pilotage
