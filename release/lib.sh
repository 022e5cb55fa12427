# shellcheck shell=bash disable=SC2034 # The scripts that source this use its variables.
# What the release's scripts share. See docs/contributing/releasing.md.

PROJECT=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
VERSION=$(sed -n 's/^version: //p' "$PROJECT/charts/pgkeel/Chart.yaml")
SPEAKER=release

die() {
  echo "$SPEAKER: $*" >&2
  exit 1
}

# Sets WORK to a directory that is removed at exit.
make_work() {
  WORK=$(mktemp -d)
  trap 'rm -rf "$WORK"' EXIT
}

sha256() { sha256sum <"$1" | cut -d ' ' -f 1; }

# Prints the OCI name of what `uname -m` printed.
architecture() {
  case $1 in
    x86_64) echo amd64 ;;
    aarch64 | arm64) echo arm64 ;;
    *) die "the architecture $1 is not supported. Use amd64 or arm64." ;;
  esac
}

# parse_image IMAGE: sets REPOSITORY and TAG. The tag is also the chart's appVersion, so it must do as a label's value.
parse_image() {
  local host='(localhost|[a-z0-9-]+(\.[a-z0-9-]+)+)(:[0-9]+)?|[a-z0-9-]+:[0-9]+' part='[a-z0-9]+((\.|_|__|-+)[a-z0-9]+)*'
  local tag='[A-Za-z0-9]([A-Za-z0-9_.-]{0,61}[A-Za-z0-9])?' LC_ALL=C
  [[ $1 =~ ^($host)(/$part)+(:$tag)?$ ]] ||
    die "IMAGE: '$1' is not REGISTRY/NAME or REGISTRY/NAME:TAG, with the name in lower case and a tag of at most 63" \
      "characters. Write it as registry.example.com/pgkeel:$VERSION, or for Docker Hub as docker.io/USER/pgkeel."
  REPOSITORY=$1 TAG=$VERSION
  if [[ ${1##*/} = *:* ]]; then REPOSITORY=${1%:*} TAG=${1##*:}; fi
}

# The same files give the same archive, whoever packs them and when.
pack_layer() { tar --create --sort=name --mtime=@0 --owner=0 --group=0 --numeric-owner "$@"; }
