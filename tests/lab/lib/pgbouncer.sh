# shellcheck shell=bash
# The pooler's image, from the project's Dockerfile on a Debian that stands in for the registry's.

# A function, because hosts run a copy of these scripts that has no project beside it.
pooler_image() { echo "lab.local/pgkeel-pooler:$(sha256sum <"$PROJECT/Dockerfile.pooler" | cut -c1-12)"; }

build_pgbouncer() {
  local out=$1 image=$2 work buildah
  say "building $image"
  work=$(mktemp -d)
  buildah=(buildah --storage-driver vfs --root "$work/storage" --runroot "$work/run")
  mkdir "$work/context"
  mmdebstrap --quiet --variant=apt --format=tar --dpkgopt=force-unsafe-io --dpkgopt='path-exclude=/usr/share/doc/*' \
    --dpkgopt='path-exclude=/usr/share/man/*' --dpkgopt='path-exclude=/usr/share/locale/*/*' trixie "$work/layer.tar"
  pack_image "$work/base.tar" lab.local/debian:trixie '{"Env": ["PATH=/usr/sbin:/usr/bin"]}' "$work/layer.tar"
  "${buildah[@]}" build --quiet --isolation chroot --build-arg "BASE=docker-archive:$work/base.tar" \
    --file "$PROJECT/Dockerfile.pooler" --tag "$image" "$work/context" >"$work/log" 2>&1 ||
    die "cannot build $image: $(tail "$work/log")"
  "${buildah[@]}" push --quiet "$image" "docker-archive:$work/image.tar:$image"
  mv "$work/image.tar" "$out"
  rm -rf "$work"
}

cmd_pgbouncer() {
  local image out
  image=$(pooler_image)
  out=$OTHER_IMAGES/pgbouncer-${image#*:}.tar
  [ -f "$out" ] || build_pgbouncer "$out" "$image"
  loaded "$image" || cmd_load "$out"
}
