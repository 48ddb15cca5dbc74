# Set REGRAFT_WHEEL. This builds the model, so it needs what model.py imports.
name: The model has its step

on:
  pull_request:
  push:
    branches: [main]  # Two pull requests that each passed can fail together.

permissions:
  contents: read

env:
  REGRAFT_WHEEL: PATH-OR-URL-OF-A-REGRAFT-WHEEL

jobs:
  check:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: '3.12'
      - name: Install PyTorch and Regraft
        run: |
          pip install torch --index-url https://download.pytorch.org/whl/cpu
          pip install "$REGRAFT_WHEEL"
      - name: Check that the steps fit each other
        run: migrate check --report github
      - name: Check that the model is their last version
        run: migrate new --check
