name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    container:
      image: golang:1.26-bookworm
      # The tests make network namespaces and tap devices. --init reaps the processes that they orphan.
      options: --privileged --init
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # the version comes from the tags
      - run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - run: .ci/run
      - uses: actions/upload-artifact@v4
        with:
          name: package
          path: bin/*.deb

  # Debian 12 is the job above. "make check-releases" runs all three on any machine.
  release:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        release: [trixie, sid]
    container:
      image: debian:${{ matrix.release }}
      options: --privileged --init
    steps:
      - run: apt-get update && apt-get install -y --no-install-recommends ca-certificates git make procps
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
      - uses: actions/setup-go@v5
        with:
          go-version-file: go.mod
      - run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - run: make package test
      - run: apt-get install -y --no-install-recommends ./bin/dpdkswitchd_*.deb && dpdkswitchd version
      - uses: actions/upload-artifact@v4
        with:
          name: package-${{ matrix.release }}
          path: bin/*.deb
