# Runs the tests with the newest release of every dependency, because we use a few private interfaces of theirs.
name: Newest releases

on:
  schedule:
    - cron: "17 4 * * 1"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  newest:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.13"
      - run: sudo rm -rf /usr/local/lib/android /usr/share/dotnet
      - run: sudo apt-get update -qq && sudo apt-get install -y -qq nginx-light pocl-opencl-icd
      - run: make test CONSTRAINTS=/dev/null
      # If this passes, the cap on Numba in pyproject.toml can be raised.
      - run: .venv/bin/pip install --upgrade numba && .venv/bin/python -m pytest -n 2 --dist loadgroup
