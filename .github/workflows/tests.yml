name: Tests

on: [push, pull_request]

permissions:
  contents: read

jobs:
  tests:
    strategy:
      fail-fast: false
      matrix:
        system: [ubuntu-latest, macos-latest]
        python: ["3.11", "3.14"]
    runs-on: ${{ matrix.system }}
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0 # A test upgrades from the last release's commit.
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
      - run: tests/run -rs
      - name: Try each system call
        if: failure()
        run: .venv/bin/agyctl doctor || true
