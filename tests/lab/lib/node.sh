# shellcheck shell=bash
# A node: containerd, the kubelet and kube-proxy.

init_n() {
  enter_cgroups "$1"
  exec unshare --cgroup "$SELF" _init node "$1"
}

init_node() {
  local node=$1 dir=$RUN/$1 image
  hostname "$node"
  mount_node "$dir"
  configure_node "$dir" "${node#n}"
  sysctl -qw net.ipv4.ip_forward=1
  ip link del cni0 2>/dev/null || true

  supervise containerd containerd --config "$dir/containerd.toml"
  retry 60 ctr version
  if [ ! -e "$dir/loaded" ]; then
    for image in "$BOOT_IMAGES"/*.tar; do ctr -n k8s.io images import "$image"; done
    touch "$dir/loaded"
  fi
  supervise kubelet kubelet --config "$dir/kubelet.yaml" --kubeconfig "$KUBECONFIG" --housekeeping-interval 1m \
    --node-ip "$(address "$node")" --node-labels "topology.kubernetes.io/zone=zone-${node#n}"
  supervise weights even_out_cpu
  start_proxy
  wait
}

mount_node() {
  local dir=$1 path setting copy
  mount_sys
  mount -t tmpfs tmpfs /run
  for path in /var/lib/kubelet /var/lib/containerd /var/lib/cni /var/log; do
    mkdir -p "$path" "$dir$path"
    mount --bind "$dir$path" "$path"
  done
  # The kubelet insists on these machine-wide values. It gets private copies instead.
  for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
    kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
    copy=/run/${setting//\//_}
    echo "${setting#*=}" >"$copy"
    mount --bind "$copy" "/proc/sys/${setting%=*}"
  done
  mount --bind /dev/null /dev/kmsg
  mount --make-rshared /
}

# The machine may lack CAP_SYS_RESOURCE, so OOM scores and file limits are left alone.
configure_node() {
  local dir=$1 index=$2
  mkdir -p "$dir/cni"
  cat >"$dir/cni/10-lab.conflist" <<END
{"cniVersion": "0.4.0", "name": "lab", "plugins": [{"type": "bridge", "bridge": "cni0",
  "isDefaultGateway": true, "hairpinMode": true,
  "ipam": {"type": "host-local", "subnet": "10.78.$index.0/24", "dataDir": "/run/ipam"}}]}
END
  cat >"$dir/containerd.toml" <<END
version = 2
[plugins."io.containerd.grpc.v1.cri"]
  sandbox_image = "$BUSYBOX"
  restrict_oom_score_adj = true
  disable_apparmor = true
  cni = { bin_dir = "/usr/lib/cni", conf_dir = "$dir/cni" }
END
  cat >"$dir/kubelet.yaml" <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication: {x509: {clientCAFile: $RUN/pki/ca.crt}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
clusterDNS: [$CLIENT]
clusterDomain: cluster.local
resolvConf: ""
failSwapOn: false
oomScoreAdj: 0
maxOpenFiles: 0
imageGCHighThresholdPercent: 100
evictionHard: {nodefs.available: "0%", imagefs.available: "0%"}
# Tests kill one container many times, and would otherwise wait up to five minutes for each restart.
featureGates: {KubeletCrashLoopBackOffMax: true}
crashLoopBackOff: {maxContainerRestartPeriod: 3s}
END
}
