# Real GPUs beside virtual ones. No event here can carry a fork's code. See docs/ci.md.
name: Hardware

on:
  push:
    branches: [main]
  schedule:
    - cron: "17 3 * * *"
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: hardware

jobs:
  fleet:
    name: fleet
    if: vars.VRAMLAB_HARDWARE == 'true'
    uses: ./.github/workflows/fleet.yml
    with:
      hardware: true
