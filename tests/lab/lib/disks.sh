# shellcheck shell=bash
# Volumes that are real file systems on loop devices, and the faults that they can suffer.

DISKS=$RUN/disks
# XFS needs this much.
SMALLEST_DISK=$((300 << 20))

# Prints the loop device of a volume, and fails if the volume is in memory.
disk_device() { losetup --noheadings --output NAME --associated "$DISKS/${1##*/}.img" | grep .; }
disk_type() { findmnt --noheadings --output FSTYPE --mountpoint "$1"; }
is_disk() { [ -f "$DISKS/${1##*/}.img" ]; }

# size_disk PATH BYTES
size_disk() { truncate --size "$(($2 > SMALLEST_DISK ? $2 : SMALLEST_DISK))" "$DISKS/${1##*/}.img"; }

# create_disk PATH BYTES TYPE NODE
create_disk() {
  local image=$DISKS/${1##*/}.img device
  mkdir -p "$DISKS" && echo "$4" >"$DISKS/${1##*/}.node" && size_disk "$1" "$2" || return
  case $3 in
    xfs) mkfs.xfs -qf "$image" ;;
    ext4) mkfs.ext4 -qF -m 0 -b 4096 -e remount-ro "$image" ;;
  esac || return
  # Direct I/O keeps the machine from caching each block a second time.
  device=$(disk_device "$1" || losetup --find --show --direct-io=on "$image") && mount "$device" "$1"
}

# grow_disk PATH BYTES
grow_disk() { size_disk "$1" "$2" && losetup --set-capacity "$(disk_device "$1")" && xfs_growfs "$1"; }

# Fails all I/O from now on, and drops what was not synced. XFS and ext4 share this ioctl.
shut_down_disk() {
  # A process that waits for a frozen or slow disk cannot die, and nothing can thaw a disk that is shut down.
  fsfreeze --unfreeze "$1" 2>/dev/null || true
  xfs_io -x -c shutdown "$1" 2>/dev/null || true
  throttle_disk "$1" 0
}

delete_disk() {
  local device
  if mountpoint -q "$1"; then shut_down_disk "$1" && umount --lazy "$1" || return; fi
  if device=$(disk_device "$1"); then losetup --detach "$device"; fi
  rm -f "$DISKS/${1##*/}".{img,node}
}

# Prints the path of each disk on a host, or on any.
disks_of() {
  local file
  for file in "$DISKS"/*.node; do
    if [[ -f $file && $(<"$file") = "${1:-$(<"$file")}" ]]; then echo "$VOLUMES/$(basename "$file" .node)"; fi
  done
}

# Mounts a disk that was shut down again, which replays its journal.
remount_disk() {
  local device type
  device=$(disk_device "$1")
  type=$(disk_type "$1")
  retry 60 on_machine umount "$1"
  # While any mount namespace still holds the old file system, a new mount would get that one.
  retry 60 test ! -e "/sys/fs/$type/${device##*/}"
  on_machine mount "$device" "$1"
}

cmd_powercut() {
  local pid disk disks
  require_host "${1:-}"
  mapfile -t disks < <(disks_of "$1")
  # A machine without power closes no connection. `lab start` plugs it in again.
  cmd_cut "$1"
  touch "$RUN/$1.unpowered"
  if pid=$(init_pid "$1"); then kill -KILL "$pid"; fi
  for disk in "${disks[@]}"; do shut_down_disk "$disk"; done
  [ -z "$pid" ] || retry 60 test ! -d "/proc/$pid"
  for disk in "${disks[@]}"; do remount_disk "$disk"; done
}

# throttle_disk PATH BYTES_PER_SECOND: 0 lifts the limit.
throttle_disk() {
  local device cgroup limit=$2
  device=$(<"/sys/block/$(basename "$(disk_device "$1")")/dev")
  if cgroup_v2; then
    ((limit)) || limit=max
    echo "$device rbps=$limit wbps=$limit" >/sys/fs/cgroup/pgkeel-lab/io.max
    return
  fi
  # The nodes' processes are in the lab's cgroup, and the kernel's writeback is in the root.
  for cgroup in /sys/fs/cgroup/blkio "$(<"$RUN/blkio")"; do
    echo "$device $limit" | tee "$cgroup"/blkio.throttle.{read,write}_bps_device >/dev/null
  done
}

cmd_disk() {
  local path bytes
  local usage="usage: lab disk freeze|thaw|read-only VOLUME, or lab disk throttle VOLUME BYTES_PER_SECOND"
  (($# >= 2)) || die "$usage"
  path=$(kube get pv --output 'jsonpath={.spec.local.path}' -- "$2" 2>/dev/null) ||
    die "there is no PersistentVolume '$2'. A PVC names its own in spec.volumeName."
  is_disk "$path" || die "$2 is in memory. Use the storage class disk or disk-ext4."
  case $1 in
    freeze)
      [ ! -e "$RUN/$(<"$DISKS/${path##*/}.node").unpowered" ] || die "the node of $2 has no power. Start it first."
      fsfreeze --freeze "$path" 2>/dev/null || die "$2 is frozen already, or has failed. Thaw it, or cut its node's power."
      ;;
    thaw) fsfreeze --unfreeze "$path" 2>/dev/null || die "$2 is not frozen." ;;
    throttle)
      if ! bytes=$(numfmt --from=auto -- "$(tr k K <<<"${3:-}")" 2>/dev/null) || [[ ! $bytes =~ ^[0-9]+$ ]]; then
        die "'${3:-}' is not a rate. Give bytes a second, such as 125M, or 0 to lift the limit."
      fi
      throttle_disk "$path" "$bytes"
      ;;
    read-only)
      [ "$(disk_type "$path")" = ext4 ] ||
        die "$2 is XFS, which shuts down on an error and never turns read-only. Use the storage class disk-ext4."
      echo "lab disk read-only" >"/sys/fs/ext4/$(basename "$(disk_device "$path")")/trigger_fs_error"
      ;;
    *) die "$usage" ;;
  esac
}
