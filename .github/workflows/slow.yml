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
          - {session: packages}
          - {session: twins}
          - {session: corpus}
          - {session: git-install}
          - {session: packs}
          - {session: opinfo}
          - {session: pytorch-tests}
          - {session: bench}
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

  hip:
    name: real HIP from ${{ matrix.source }}
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        source: [conda, sid, experimental]
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: actions/setup-python@5fda3b95a4ea91299a34e894583c3862153e4b97 # v7.0.0
        with:
          python-version: "3.11"
      - run: sudo apt-get update && sudo apt-get install -y debian-archive-keyring
      - name: Let bubblewrap make its user namespace
        run: sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0
      - run: pip install nox
      - run: nox -s hip -- --from "$SOURCE"
        env:
          SOURCE: ${{ matrix.source }}
      - run: nox -R -s hip -- --from "$SOURCE" --exec pytest -m slow tests/real_hip
        env:
          SOURCE: ${{ matrix.source }}
