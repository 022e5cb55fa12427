# shellcheck shell=bash
# Packs images without a container engine, and loads them into the nodes without a registry.

# Every node imports these when it first boots. The others are loaded when asked for.
BOOT_IMAGES=$LAB/images
OTHER_IMAGES=$LAB/cache
BUSYBOX=lab.local/busybox:1

# pack_image OUTPUT.tar "NAME..." CONFIG_JSON LAYER.tar...
pack_image() { "$PROJECT/release/oci-archive" "$@"; }

cmd_image() {
  (($# == 3)) || die "usage: lab image NAME LAYER.tar CONFIG_JSON"
  [ -f "$2" ] || die "there is no layer '$2'."
  jq -e 'type == "object"' <<<"$3" >/dev/null 2>&1 || die "CONFIG must be a JSON object, such as '{\"Cmd\": [\"/app\"]}'."
  local out=$BOOT_IMAGES/${1//[\/:]/_}.tar
  pack_image "$out" "$1" "$3" "$2"
  cmd_load "$out"
}

cmd_load() {
  local node jobs=()
  [ -f "${1:-}" ] || die "there is no image archive '${1:-}'."
  for node in "${NODES[@]}"; do
    running "$node" || continue
    cmd_on "$node" ctr -n k8s.io images import - <"$1" >/dev/null &
    jobs+=($!)
  done
  wait_all "${jobs[@]}"
}

cmd_tag() {
  local node
  (($# == 2)) || die "usage: lab tag IMAGE NAME"
  loaded "$1" || die "there is no image '$1' on the nodes."
  for node in "${NODES[@]}"; do
    running "$node" || continue
    cmd_on "$node" ctr -n k8s.io images tag --force "$1" "$2" >/dev/null
  done
}

# Succeeds if every running node has the named image.
loaded() {
  local node
  for node in "${NODES[@]}"; do
    running "$node" || continue
    [ -n "$(cmd_on "$node" ctr -n k8s.io images list --quiet "name==$1")" ] || return 1
  done
}

# Serves as the pods' sandbox, and as a small image for tests.
build_busybox() {
  local out=$BOOT_IMAGES/lab.local_busybox_1.tar dir applet
  [ ! -f "$out" ] || return 0
  dir=$(mktemp -d)
  mkdir -p "$dir/root/bin"
  mkdir -m 1777 "$dir/root/tmp"
  cp /bin/busybox "$dir/root/bin/"
  for applet in $(busybox --list | grep -vx busybox); do ln -s busybox "$dir/root/bin/$applet"; done
  tar -cf "$dir/layer.tar" -C "$dir/root" .
  pack_image "$out" "$BUSYBOX" '{"Env": ["PATH=/bin"], "Cmd": ["sleep", "2147483647"]}' "$dir/layer.tar"
  rm -r "$dir"
}
