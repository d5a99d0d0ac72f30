# All that takes too long for a pull request, on virtual GPUs.
name: Slow

on:
  schedule:
    - cron: "41 2 * * *"
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: slow

jobs:
  nox:
    name: ${{ matrix.session }} ${{ matrix.argument }}
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    strategy:
      fail-fast: false
      matrix:
        include:
          - {session: slow, argument: --share=1/4}
          - {session: slow, argument: --share=2/4}
          - {session: slow, argument: --share=3/4}
          - {session: slow, argument: --share=4/4}
          - {session: score}
          - {session: mutants}
          - {session: hostile}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: actions/setup-python@5fda3b95a4ea91299a34e894583c3862153e4b97 # v7.0.0
        with:
          python-version: "3.11"
      - run: pip install nox
      - run: nox -s "$SESSION" -- ${ARGUMENT:+"$ARGUMENT"}
        env:
          SESSION: ${{ matrix.session }}
          ARGUMENT: ${{ matrix.argument }}
