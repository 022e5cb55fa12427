# shellcheck shell=bash
# Starts a lab of one node under cgroup v2, in an emulated machine with Debian's kernel and no network device.
# The guest sees this machine's files read-only, and writes to its own memory and disk.

QEMU=$LAB/qemu
GUEST_PASSED="lab: cgroup v2 works"

# Unpacked and not installed, so that the machine gets neither another kernel nor another qemu.
install_qemu() {
  [ ! -e "$QEMU/.complete" ] || return 0
  say "unpacking qemu and Debian's kernel"
  rm -rf "$QEMU"
  mmdebstrap --quiet --variant=extract --include=qemu-system-x86,linux-image-amd64 bookworm "$QEMU"
  chroot "$QEMU" /sbin/depmod "$(basename "$QEMU"/lib/modules/*)"
  touch "$QEMU/.complete"
}

# pack_initramfs DIRECTORY: writes DIRECTORY/initramfs, which mounts the root and starts `init_guest`.
pack_initramfs() {
  mkdir -p "$1"/root/{bin,host,upper,new}
  cp /bin/busybox "$1/root/bin/"
  (cd "$QEMU" && cp -r --parents lib/modules/*/{modules.dep,kernel/{drivers/virtio,net/9p,fs/{9p,netfs,fscache,overlayfs}}} "$1/root")
  cat >"$1/root/init" <<END
#!/bin/busybox sh
set -e
for module in virtio_pci 9pnet_virtio 9p overlay; do busybox modprobe \$module; done
busybox mount -t 9p -o ro,trans=virtio,cache=loose,msize=512000 host /host
busybox mount -t tmpfs tmpfs /upper
busybox mkdir /upper/files /upper/work
busybox mount -t overlay -o lowerdir=/host,upperdir=/upper/files,workdir=/upper/work overlay /new
export PATH=/usr/bin:/bin HOME=/tmp LAB=/mnt/lab
exec busybox switch_root /new "$SELF" _init guest "$LAB" "$TOOLS"
END
  chmod +x "$1/root/init"
  (cd "$1/root" && find . | busybox cpio -o -H newc) >"$1/initramfs" 2>/dev/null
}

cmd_cgroup-v2() {
  local dir=$QEMU/tmp/guest libraries=$QEMU/usr/lib/x86_64-linux-gnu
  [ "$(uname -m)" = x86_64 ] || die "the guest runs this machine's programs, which must be for x86-64."
  build_busybox
  install_qemu
  rm -rf "$dir"
  pack_initramfs "$dir"
  mkfs.ext4 -q "$dir/disk.img" 2G >/dev/null
  # With -icount the guest's clock counts instructions, so that slow emulation runs into no timeout.
  QEMU_MODULE_DIR=$libraries/qemu nice "$QEMU/lib/x86_64-linux-gnu/ld-linux-x86-64.so.2" \
    --library-path "$libraries:$QEMU/lib/x86_64-linux-gnu" "$QEMU/usr/bin/qemu-system-x86_64" \
    -L "$QEMU/usr/share/qemu" -L "$QEMU/usr/share/seabios" -nodefaults -display none -serial stdio -no-reboot \
    -accel tcg -cpu Nehalem -smp 1 -m 4G -icount shift=0 -rtc clock=vm -nic none \
    -drive "file=$dir/disk.img,format=raw,if=virtio,cache=unsafe" \
    -virtfs local,path=/,mount_tag=host,security_model=none,readonly=on,multidevs=remap \
    -kernel "$QEMU"/boot/vmlinuz-* -initrd "$dir/initramfs" -append "console=ttyS0 loglevel=1 panic=-1 mitigations=off" \
    </dev/null | tee "$dir/console.log"
  grep -q "$GUEST_PASSED" "$dir/console.log" || die "the guest has failed. Its console is in $dir/console.log."
}

# init_guest MACHINES_LAB MACHINES_TOOLS: the guest's first process.
init_guest() {
  mount_guest "$1/qemu"
  mkdir -p "$BOOT_IMAGES"
  ln -s "$2" "$TOOLS"
  cp "$1/images/lab.local_busybox_1.tar" "$BOOT_IMAGES"
  # shellcheck disable=SC2034 # cmd_up reads them.
  NODES=(n1) HOSTS=(cp client n1) DEFAULT_MAJORS=()
  trap 'tail -n 15 "$RUN"/log/*.log >/dev/console; end_guest' EXIT
  hostname guest
  # Each poll with kubectl costs seconds of emulation, so every host polls less often.
  # shellcheck disable=SC2317 # The lab's loops call it.
  sleep() { command sleep 3; }
  export -f sleep
  cmd_up
  check_cgroup_v2
  cmd_down
  [ ! -e /sys/fs/cgroup/pgkeel-lab ] || die "its cgroup is still there."
  echo "$GUEST_PASSED on Linux $(uname -r)"
  end_guest
}

# The pause lets the console send the last lines.
end_guest() { sleep 1 && busybox reboot -f; }

mount_guest() {
  local path
  mount -t proc proc /proc
  mount -t sysfs sysfs /sys
  mount -t devtmpfs devtmpfs /dev
  mkdir -p /dev/pts /lib/modules
  mount -t devpts devpts /dev/pts
  ln -s /proc/self/fd /dev/fd
  for path in /run /tmp; do mount -t tmpfs tmpfs "$path"; done
  # As systemd mounts them.
  mount -t cgroup2 -o nsdelegate,memory_recursiveprot cgroup2 /sys/fs/cgroup
  mount --make-rshared /
  mount --bind "$1/lib/modules" /lib/modules
  ln -sf /bin/busybox /sbin/modprobe
  modprobe -a crc32c_generic virtio_blk ext4 loop
  mount --mkdir /dev/vda /mnt
}

in_guest_pod() { kube exec limited -- sh -c "$1"; }
await_container() { kube wait --for="jsonpath={.status.containerStatuses[0].$1}=$2" pod/limited --timeout=180s; }

# expect WHAT FOUND PATTERN
expect() {
  # shellcheck disable=SC2053 # It is a pattern.
  [[ $2 = $3 ]] || die "$1 is '$2', and not '$3'."
  say "$1 is $2"
}

# All that the lab does with cgroups, and the files that the agent reads.
check_cgroup_v2() {
  local volume
  expect "the filtering of bridged traffic" "$(cmd_on n1 sysctl -n net.bridge.bridge-nf-call-iptables)" 1
  kube create -f - <<END
{"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "data"},
 "spec": {"storageClassName": "disk", "accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "300Mi"}}}}
{"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "limited"},
 "spec": {"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}],
  "containers": [{"name": "main", "image": "$BUSYBOX", "volumeMounts": [{"name": "data", "mountPath": "/data"}],
   "resources": {"requests": {"cpu": "10m"}, "limits": {"cpu": "500m", "memory": "32Mi"}}}]}}
END
  kube wait --for=condition=Ready pod/limited --timeout=180s
  expect "memory.max, cpu.max and the count of OOM kills" \
    "$(in_guest_pod 'cd /sys/fs/cgroup; cat memory.max cpu.max; grep "^oom_kill " memory.events' | xargs)" \
    "$((32 << 20)) 50000 100000 oom_kill 0"
  expect "the weight of burstable pods" "$(</sys/fs/cgroup/pgkeel-lab/lab-n1/kubepods/burstable/cpu.weight)" 100

  volume=$(kube get pvc data --output 'jsonpath={.spec.volumeName}')
  cmd_disk throttle "$volume" 256Ki
  expect "the time for 2 MiB at 256 KiB/s" \
    "$(in_guest_pod 'time dd if=/dev/zero of=/data/file bs=64k count=32 oflag=direct' 2>&1 | grep ^real | xargs)" 'real 0m [78].*'
  cmd_disk throttle "$volume" 0

  in_guest_pod 'tail /dev/zero' || true
  await_container restartCount 1
  await_container lastState.terminated.reason OOMKilled

  cmd_kill n1
  cmd_start n1
  await_container restartCount 2
}
