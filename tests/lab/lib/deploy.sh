# shellcheck shell=bash
# Builds the product image from release/Dockerfile, and installs the packaged chart and the plugin.

PROGRAMS=(pgkeel-operator pgkeel-webhook pgkeel-agent)

# cmd_build BINARIES [DOCKERFILE]: prints the image's name, whose tag changes exactly when its content does.
cmd_build() {
  local binaries=${1:-} dockerfile=${2:-$PROJECT/release/Dockerfile} image program work buildah
  for program in "${PROGRAMS[@]}"; do
    [ -x "$binaries/$program" ] || die "$binaries/$program is missing. Build it with: make build"
  done
  image=lab.local/pgkeel:dev-$(cat "$dockerfile" "${PROGRAMS[@]/#/$binaries/}" | sha256sum | cut -c1-12)
  if ! loaded "$image"; then
    say "building $image"
    work=$(mktemp -d "$RUN/build.XXXXXX")
    buildah=(buildah --storage-driver vfs --root "$work/storage" --runroot "$work/run")
    mkdir "$work/context"
    cp "${PROGRAMS[@]/#/$binaries/}" "$work/context/"
    "${buildah[@]}" build --quiet --isolation chroot --file "$dockerfile" --tag "$image" "$work/context" >/dev/null
    "${buildah[@]}" push --quiet "$image" "docker-archive:$work/image.tar:$image"
    cmd_load "$work/image.tar"
    rm -rf "$work"
  fi
  echo "$image"
}

install_plugin() {
  local program
  for program in kubectl-pgkeel kubectl_complete-pgkeel; do
    [ -x "$1/$program" ] || die "$1/$program is missing. Build it with: make build"
    install "$1/$program" "$TOOLS/bin/"
  done
}

cmd_deploy() {
  local node tag work=$RUN/deploy
  local binaries=${PGKEEL_BINARIES:-${CARGO_TARGET_DIR:-$PROJECT/target}/$(uname -m)-unknown-linux-gnu/debug}
  for node in "${NODES[@]}"; do
    running "$node" || die "$node is down, and would miss the image. Boot it with: lab start $node"
  done
  install_plugin "$binaries"
  rm -rf "$work"
  mkdir "$work"
  tag=$(cmd_build "$binaries")
  tag=${tag#*:}
  cmd_pgbouncer
  jq -n --arg tag "$tag" --arg image "$(pooler_image)" \
    '{image: {repository: "lab.local/pgkeel", $tag}, pooler: {$image}}' >"$RUN/values.json"
  helm package "$PROJECT/charts/pgkeel" --destination "$work" >/dev/null
  mv "$work"/pgkeel-*.tgz "$RUN/chart.tgz"
  rm -rf "$work"
  say "installing the chart with lab.local/pgkeel:$tag"
  # From outside the checkout, so that the archive is shown to be whole.
  cd "$RUN" || exit
  in_cp helm upgrade --install pgkeel chart.tgz --namespace pgkeel-system --create-namespace --wait --timeout 3m \
    --values values.json "$@"
}
