# shellcheck shell=bash
# Gives each node a cgroup subtree that it takes for the whole machine's, on cgroup v1 or v2.

cgroup_v2() { [ -f /sys/fs/cgroup/cgroup.controllers ]; }

# Hands every controller of a v2 cgroup down to its children.
delegate() { sed 's/[^ ]\+/+&/g' "$1/cgroup.controllers" >"$1/cgroup.subtree_control"; }

# Notes where the nodes' subtrees go, so that a node returns to its place whoever starts it.
create_cgroups() {
  local controller path
  if cgroup_v2; then
    # A v2 cgroup that holds processes cannot have children with controllers, which rules out the caller's.
    mkdir -p /sys/fs/cgroup/pgkeel-lab
    echo /sys/fs/cgroup/pgkeel-lab >"$RUN/cgroups"
    { delegate /sys/fs/cgroup && delegate /sys/fs/cgroup/pgkeel-lab; } ||
      die "cannot enable cgroup controllers below /sys/fs/cgroup. Run the lab on a machine, not in a container."
  else
    while IFS=: read -r _ controller path; do
      case $controller in
        '') ;;
        # A v1 limit on I/O does not reach child cgroups, so the nodes get no such controller and make none.
        blkio) echo "/sys/fs/cgroup/blkio${path%/}" >"$RUN/blkio" ;;
        *) echo "/sys/fs/cgroup/${controller#name=}${path%/}" ;;
      esac
    done </proc/self/cgroup >"$RUN/cgroups"
  fi
}

remove_node_cgroups() {
  local parent
  while read -r parent; do
    [ ! -d "$parent/lab-$1" ] || retry 30 find "$parent/lab-$1" -depth -type d -delete
  done <"$RUN/cgroups"
}

remove_cgroups() {
  local node
  [ -f "$RUN/cgroups" ] || return 0
  for node in "${NODES[@]}"; do remove_node_cgroups "$node"; done
  [ ! -d /sys/fs/cgroup/pgkeel-lab ] || rmdir /sys/fs/cgroup/pgkeel-lab
}

# Moves this process into an empty subtree for the node.
enter_cgroups() {
  local parent dir
  remove_node_cgroups "$1"
  while read -r parent; do
    dir=$parent/lab-$1
    mkdir -p "$dir"
    if ! cgroup_v2 && [ -f "$dir/cpuset.cpus" ]; then
      cat "$parent/cpuset.cpus" >"$dir/cpuset.cpus"
      cat "$parent/cpuset.mems" >"$dir/cpuset.mems"
    fi
    echo $$ >"$dir/cgroup.procs"
  done <"$RUN/cgroups"
}

# Inside the node's namespaces: mounts its own /sys, with its subtree as the cgroup root.
mount_sys() {
  local v2=false controller
  if cgroup_v2; then v2=true; fi
  umount --lazy /sys
  mount -t sysfs sysfs /sys
  if $v2; then
    mount -t cgroup2 cgroup2 /sys/fs/cgroup
    mkdir /sys/fs/cgroup/init
    echo $$ >/sys/fs/cgroup/init/cgroup.procs
    delegate /sys/fs/cgroup
    return
  fi
  mount -t tmpfs tmpfs /sys/fs/cgroup
  while IFS=: read -r _ controller _; do
    [[ -n $controller && $controller != blkio ]] || continue
    mkdir "/sys/fs/cgroup/${controller#name=}"
    mount -t cgroup -o "${controller/name=/none,name=}" cgroup "/sys/fs/cgroup/${controller#name=}"
    # Controllers that share a hierarchy, such as cpu,cpuacct, are also found under each name.
    if [[ $controller = *,* ]]; then
      ln -s "$controller" "/sys/fs/cgroup/${controller%,*}"
      ln -s "$controller" "/sys/fs/cgroup/${controller#*,}"
    fi
  done </proc/self/cgroup
}

# The kubelet gives pods that request no CPU almost none while another pod is busy. Tests keep the CPUs full, so
# such a pod would stand still for seconds. The kubelet puts its own weights back whenever a pod starts.
even_out_cpu() {
  local file files=(/sys/fs/cgroup/cpu/kubepods/{besteffort,burstable}/cpu.shares) weight=1024
  if cgroup_v2; then files=(/sys/fs/cgroup/kubepods/{besteffort,burstable}/cpu.weight) weight=100; fi
  # Nothing writes to this pipe, so reading it sleeps without starting a process.
  exec 3<> <(:)
  while :; do
    for file in "${files[@]}"; do [ ! -f "$file" ] || echo "$weight" >"$file"; done
    read -rt 0.1 -u 3 || true
  done
}
