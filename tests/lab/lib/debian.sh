# shellcheck shell=bash
# PostgreSQL images from Debian's own packages, laid out as the official ones are.

DEBIAN_REPOSITORY=lab.local/debian/postgres

# What the official image adds to Debian: its user, its locale, and no cluster at install. The hooks get the root as $1.
# shellcheck disable=SC2016
OFFICIAL_LAYOUT=(
  --dpkgopt=force-unsafe-io
  --dpkgopt='path-exclude=/usr/share/doc/*' --dpkgopt='path-exclude=/usr/share/man/*'
  --dpkgopt='path-exclude=/usr/share/locale/*/*'
  --essential-hook='echo postgres:x:999:999::/var/lib/postgresql:/bin/bash >>"$1/etc/passwd"'
  --essential-hook='echo postgres:x:999: >>"$1/etc/group"'
  --essential-hook='mkdir -p "$1/etc/postgresql-common/createcluster.d"'
  --essential-hook='echo create_main_cluster = false >"$1/etc/postgresql-common/createcluster.d/image.conf"'
  --customize-hook='install -d -o 999 -g 999 -m 1777 "$1/var/lib/postgresql" "$1/var/lib/postgresql/data"'
  --customize-hook='install -d -o 999 -g 999 -m 3777 "$1/run/postgresql"'
  --customize-hook='chroot "$1" localedef -i en_US -f UTF-8 en_US.UTF-8'
)

debian_packages() {
  local packages=locales,libnss-wrapper,zstd
  case $1 in
    15-bookworm) packages+=,postgresql-15 ;;
    17-trixie) packages+=,postgresql-17$(printf ',postgresql-17-%s' pgvector postgis-3 postgis-3-scripts cron timescaledb) ;;
    *) die "there is no Debian image '$1'. The images are 15-bookworm and 17-trixie." ;;
  esac
  echo "$packages"
}

# build_debian_postgres MAJOR-RELEASE PACKAGES OUTPUT.tar
build_debian_postgres() {
  local major=${1%-*} packages=$2 layer config
  say "building $DEBIAN_REPOSITORY:$1"
  layer=$(mktemp)
  mmdebstrap --quiet --variant=minbase --format=tar --include="$packages" "${OFFICIAL_LAYOUT[@]}" "${1#*-}" "$layer"
  config=$(postgres_config "$major" |
    jq '.Env += ["PGDATA=/var/lib/postgresql/data"] | .Volumes = {"/var/lib/postgresql/data": {}}')
  pack_image "$3" "$DEBIAN_REPOSITORY:$1" "$config" "$layer"
  rm "$layer"
}

cmd_debian() {
  local packages out
  packages=$(debian_packages "${1:-}")
  # An image that was built from other packages is not used again.
  out=$OTHER_IMAGES/debian_postgres_$1_$(sha256sum <<<"$packages" | cut -c1-8).tar
  if [ ! -f "$out" ]; then
    build_debian_postgres "$1" "$packages" "$out"
    cmd_load "$out"
  fi
  loaded "$DEBIAN_REPOSITORY:$1" || cmd_load "$out"
}
