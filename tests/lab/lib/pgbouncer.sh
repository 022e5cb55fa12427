# shellcheck shell=bash
# The pooler's image, from the project's Dockerfile on a Debian that stands in for the registry's.

POOLER_IMAGE=lab.local/pgkeel-pooler:$(sha256sum <"$PROJECT/Dockerfile.pooler" | cut -c1-12)

build_pgbouncer() {
  local out=$1 work buildah
  say "building $POOLER_IMAGE"
  work=$(mktemp -d)
  buildah=(buildah --storage-driver vfs --root "$work/storage" --runroot "$work/run")
  mkdir "$work/context"
  mmdebstrap --quiet --variant=apt --format=tar --dpkgopt=force-unsafe-io --dpkgopt='path-exclude=/usr/share/doc/*' \
    --dpkgopt='path-exclude=/usr/share/man/*' --dpkgopt='path-exclude=/usr/share/locale/*/*' trixie "$work/layer.tar"
  pack_image "$work/base.tar" lab.local/debian:trixie '{"Env": ["PATH=/usr/sbin:/usr/bin"]}' "$work/layer.tar"
  "${buildah[@]}" build --quiet --isolation chroot --build-arg "BASE=docker-archive:$work/base.tar" \
    --file "$PROJECT/Dockerfile.pooler" --tag "$POOLER_IMAGE" "$work/context" >"$work/log" 2>&1 ||
    die "cannot build $POOLER_IMAGE: $(tail "$work/log")"
  "${buildah[@]}" push --quiet "$POOLER_IMAGE" "docker-archive:$work/image.tar:$POOLER_IMAGE"
  mv "$work/image.tar" "$out"
  rm -rf "$work"
}

cmd_pgbouncer() {
  local out=$OTHER_IMAGES/pgbouncer-${POOLER_IMAGE#*:}.tar
  [ -f "$out" ] || build_pgbouncer "$out"
  loaded "$POOLER_IMAGE" || cmd_load "$out"
}
