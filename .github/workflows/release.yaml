# Publishes a release for each tag vVERSION. See docs/contributing/releasing.md.
name: release

on:
  push:
    tags: ["v[0-9]*"]

permissions:
  contents: read

env:
  RUSTUP_TOOLCHAIN: "1.95"

defaults:
  run:
    shell: bash

jobs:
  name:
    runs-on: ubuntu-24.04
    outputs:
      registry: ${{ steps.name.outputs.registry }}
    steps:
      - uses: actions/checkout@v5
        with: {persist-credentials: false}
      - id: name
        name: Check the tag, and name the registry
        run: |
          source release/lib.sh
          [ "$GITHUB_REF_NAME" = "v$VERSION" ] || die "the tag is $GITHUB_REF_NAME, and Chart.yaml has $VERSION."
          echo "registry=ghcr.io/${GITHUB_REPOSITORY_OWNER,,}" >>"$GITHUB_OUTPUT"

  linux:
    needs: name
    strategy:
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.runner }}
    env:
      REGISTRY: ${{ needs.name.outputs.registry }}
    steps:
      - uses: actions/checkout@v5
        with: {persist-credentials: false}
      - uses: azure/setup-helm@v4
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - run: sudo apt-get update && sudo apt-get install --yes debian-archive-keyring jq mmdebstrap
      - run: make release IMAGE="$REGISTRY/pgkeel"
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.runner }}
          path: dist/release/*-linux-*
          if-no-files-found: error

  macos:
    needs: name
    strategy:
      matrix:
        include:
          - {runner: macos-15, architecture: arm64}
          - {runner: macos-15-intel, architecture: amd64}
    runs-on: ${{ matrix.runner }}
    env:
      ARCHITECTURE: ${{ matrix.architecture }}
    steps:
      - uses: actions/checkout@v5
        with: {persist-credentials: false}
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - run: make dist
      - run: release/sbom >"dist/kubectl-pgkeel-${GITHUB_REF_NAME#v}-darwin-$ARCHITECTURE.cdx.json"
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.runner }}
          path: dist/*-darwin-*
          if-no-files-found: error

  publish:
    needs: [name, linux, macos]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
      packages: write
    env:
      REGISTRY: ${{ needs.name.outputs.registry }}
    steps:
      - uses: actions/checkout@v5
        with: {persist-credentials: false}
      - uses: actions/download-artifact@v5
        with: {path: dist/release, merge-multiple: true}
      - name: Write the files that all platforms share
        run: |
          release/manifests "$REGISTRY/pgkeel" dist/release
          release/index dist/release "$GITHUB_SERVER_URL/$GITHUB_REPOSITORY/releases/download/$GITHUB_REF_NAME"
      - name: Push the images and the chart
        env:
          TOKEN: ${{ github.token }}
        run: |
          buildah login --username "$GITHUB_ACTOR" --password-stdin ghcr.io <<<"$TOKEN"
          helm registry login --username "$GITHUB_ACTOR" --password-stdin ghcr.io <<<"$TOKEN"
          release/push "$REGISTRY/pgkeel" dist/release
          helm push dist/release/pgkeel-*.tgz "oci://$REGISTRY/charts"
      - name: Publish the files
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          flags=(--verify-tag --notes "Read the [changelog]($GITHUB_SERVER_URL/$GITHUB_REPOSITORY/blob/$GITHUB_REF_NAME/CHANGELOG.md) before you upgrade.")
          [[ $GITHUB_REF_NAME != *-* ]] || flags+=(--prerelease)
          gh release create "$GITHUB_REF_NAME" "${flags[@]}" dist/release/*
