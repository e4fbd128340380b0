name: Test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
      - uses: mamba-org/setup-micromamba@v2
      - run: rustup toolchain install 1.100 --profile default && rustup default 1.100
      # The cluster tests need root.
      - run: sudo --preserve-env env "PATH=$PATH" "HOME=$HOME" scripts/test
