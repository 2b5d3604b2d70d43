name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  ci:
    runs-on: ubuntu-latest
    container: debian:bookworm # its compilers and linters are the ones that the code is held to
    timeout-minutes: 120
    steps:
      - name: Install git and make
        run: apt-get update && apt-get install -y --no-install-recommends ca-certificates git make
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: .ci/run
