name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  checks:
    # This image comes with PostgreSQL and Chromium, so .ci/run installs no system package and needs no root.
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0 # scripts/check-package installs from this clone, which must not be shallow.
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11" # The oldest version that Onward supports.
          cache: pip
          cache-dependency-path: pyproject.toml
      - uses: actions/setup-node@v5 # scripts/lint runs oxlint.
        with:
          node-version: 22
      - run: .ci/run

  image:
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - run: docker build --tag onward .
      - run: docker run --rm --network none onward --version
