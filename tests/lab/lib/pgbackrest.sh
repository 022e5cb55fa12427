# shellcheck shell=bash
# Debian's pgBackRest and PostgreSQL, for the benchmark. Both systems run in this image.

PGBACKREST_IMAGE=lab.local/pgbackrest:2

build_pgbackrest() {
  local layer
  say "building $PGBACKREST_IMAGE"
  layer=$(mktemp)
  # Debian's wrappers of PostgreSQL's programs start Perl, which would be timed too.
  # shellcheck disable=SC2016 # mmdebstrap gives each hook the image's root as $1.
  mmdebstrap --quiet --variant=minbase --format=tar --include=locales,libnss-wrapper,postgresql-17,pgbackrest,age \
    "${OFFICIAL_LAYOUT[@]}" --customize-hook='find "$1/usr/bin" -lname "*/pg_wrapper" -delete' \
    --customize-hook='rm -f "$1/etc/pgbackrest.conf"' trixie "$layer"
  pack_image "$1" "$PGBACKREST_IMAGE" "$(postgres_config 17)" "$layer"
  rm "$layer"
}

cmd_pgbackrest() {
  local out=$OTHER_IMAGES/pgbackrest-trixie.tar
  [ -f "$out" ] || build_pgbackrest "$out"
  loaded "$PGBACKREST_IMAGE" || cmd_load "$out"
}
