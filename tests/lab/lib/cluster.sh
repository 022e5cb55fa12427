# shellcheck shell=bash
# Brings the whole lab up and down.

cmd_status() {
  [[ -e $RUN/ready && -e /run/netns/lab-hub ]] || die "is not running. Start it with: $SELF up"
}

cmd_up() {
  local host
  cmd_install
  cmd_down
  say "starting Kubernetes"
  mkdir -p "$RUN/log"
  # Hosts run a copy of these scripts, so that the checkout can change or go while the lab is up.
  cp -r "$HERE" "$RUN/scripts"
  printf 'nameserver %s\nsearch default.svc.cluster.local svc.cluster.local cluster.local\noptions ndots:5\n' "$CLIENT" >"$RUN/resolv.conf"
  create_cgroups
  create_storage
  create_network
  create_credentials
  for host in "${HOSTS[@]}"; do boot "$host"; done
  start_provisioner
  for host in "${NODES[@]}"; do retry 300 kube wait --for=condition=Ready "node/$host" --timeout=60s; done
  retry 60 kube get serviceaccount/default storageclass/standard
  retry 60 nsenter --net=/run/netns/lab-client busybox nslookup -type=a kubernetes.default.svc.cluster.local "$CLIENT"
  touch "$RUN/ready"
  kube get nodes
}

cmd_down() {
  local host disk
  for host in s3 storage; do halt "$host"; done
  for disk in $(disks_of); do shut_down_disk "$disk"; done
  for host in "${HOSTS[@]}"; do halt "$host"; done
  remove_network
  remove_storage
  remove_cgroups
  rm -rf "$RUN"
}
