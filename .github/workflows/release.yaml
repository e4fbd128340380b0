name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: write
  packages: write
  # For keyless signatures.
  id-token: write

jobs:
  release:
    runs-on: ubuntu-latest
    timeout-minutes: 90
    env:
      RELEASE_TAG: ${{ github.ref_name }}
      REGISTRY: ghcr.io/${{ github.repository_owner }}
    steps:
      - uses: actions/checkout@v5
      - uses: mamba-org/setup-micromamba@v2
      - run: rustup toolchain install 1.100 --profile minimal && rustup default 1.100
      - run: sudo --preserve-env env "PATH=$PATH" "HOME=$HOME" scripts/release build
      # buildah, Helm and cosign all read Docker's login.
      - run: docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
        env:
          TOKEN: ${{ github.token }}
      - run: sudo --preserve-env env "PATH=$PATH" "HOME=$HOME" scripts/release publish "$REGISTRY"
      - run: gh release create "$RELEASE_TAG" target/dist/* --verify-tag --notes-file CHANGELOG.md
        env:
          GH_TOKEN: ${{ github.token }}
