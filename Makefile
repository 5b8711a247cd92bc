BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet

.PHONY: demo test lint pytest bench sb3

demo: .venv/installed
	$(BIN)/python -m uppaal_gym.demo

test: lint pytest

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy

pytest: .venv/installed-dev .reference/uppaal_gym
	$(BIN)/pytest -q -n auto

bench: .venv/installed-dev .reference/uppaal_gym
	$(BIN)/python -m benchmarks $(ROWS)

# PyTorch is large, so this is not part of `test`.
sb3: .venv/installed-dev
	$(PIP) -e '.[rl]'
	$(BIN)/python examples/stable_baselines.py

.venv/pyvenv.cfg:
	@python="$(PYTHON)"; python="$${python:-$$(sh scripts/find-python)}" && \
		echo "Creating .venv with $$python" && "$$python" -m venv .venv

.venv/installed: pyproject.toml | .venv/pyvenv.cfg
	$(PIP) -e .
	@$(PIP) --only-binary stormpy -e '.[storm]' || echo "Continuing without Storm, which has no wheel for this platform."
	@touch $@

.venv/installed-dev: pyproject.toml | .venv/pyvenv.cfg
	$(PIP) -e '.[dev]'
	@touch $@ .venv/installed

# The oracle of the tests and the peer of the benchmarks. It has our import name, so it lives
# in a directory of its own and only ever runs in a subprocess.
.reference/uppaal_gym: | .venv/pyvenv.cfg
	$(PIP) --no-deps --target .reference uppaal-gym==1.0.1
