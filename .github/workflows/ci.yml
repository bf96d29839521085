name: CI

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  check:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    container:
      # Debian 12, which has the compilers that the tests install. A fixed Rust keeps clippy's findings fixed.
      image: rust:1.95-bookworm
      # The tests leave orphans for process 1 to reap, and MPI's ranks share memory.
      options: --init --shm-size=1g
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - name: Prepare the container
        run: |
          rustup component add clippy rustfmt
          git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - run: .ci/run
      - uses: actions/upload-artifact@v4
        with:
          name: packages
          path: build/dist
