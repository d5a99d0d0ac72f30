# Everything that needs no GPU, on hosted runners.
name: CI

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read

concurrency:
  group: ci-${{ github.ref }}
  cancel-in-progress: true

jobs:
  fleet:
    name: virtual GPUs
    uses: ./.github/workflows/fleet.yml

  nox:
    name: ${{ matrix.session }} (Python ${{ matrix.python }})
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        python: ["3.11"]
        session: [lint, workflows, tests, browser, package, torch, hip, sanitizers]
        include:
          - {python: "3.12", session: tests}
          - {python: "3.13", session: tests}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: actions/setup-python@5fda3b95a4ea91299a34e894583c3862153e4b97 # v7.0.0
        with:
          python-version: ${{ matrix.python }}
      - run: pip install nox
      - run: nox -s "$SESSION"
        env:
          SESSION: ${{ matrix.session }}
          VRAMLAB_CHROMIUM: google-chrome
      - if: matrix.session == 'package'
        uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
        with:
          name: dist
          path: dist
          if-no-files-found: error
          overwrite: true

  windows:
    name: Windows
    runs-on: windows-2025
    timeout-minutes: 20
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: actions/setup-python@5fda3b95a4ea91299a34e894583c3862153e4b97 # v7.0.0
        with:
          python-version: "3.13"
      - run: pip install .
      - run: vramlab doctor
      - run: vramlab plan --github --virtual
      - run: pytest tests/results tests/test_sizes.py tests/test_userfiles.py tests/fleet/test_runners.py

  action:
    name: action
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: actions/setup-python@5fda3b95a4ea91299a34e894583c3862153e4b97 # v7.0.0
        with:
          python-version: "3.12"
      - uses: ./
        with:
          target: my_allocator:MyAllocator
          arguments: --vendor cuda
          working-directory: examples
