# shellcheck shell=bash
# The private bridge that joins the hosts, and the faults that it can suffer.

hub_nft() { nsenter --net=/run/netns/lab-hub nft "$@"; }

create_network() {
  local host peer
  # Without it, a pod gets no answer through a Service from a pod on its own node.
  [ -d /proc/sys/net/bridge ] || modprobe br_netfilter || die "needs the kernel module br_netfilter."
  ip netns add lab-hub
  ip -n lab-hub link add br0 up type bridge
  # The switch has no use for iptables or connection tracking.
  ip netns exec lab-hub sysctl -qew net.bridge.bridge-nf-call-iptables=0
  for host in "${HOSTS[@]}"; do
    ip netns add "lab-$host"
    ip -n lab-hub link add "$host" up master br0 type veth peer name eth0 netns "lab-$host"
    ip -n "lab-$host" link set lo up
    ip -n "lab-$host" link set eth0 up
    ip -n "lab-$host" addr add "$(address "$host")/24" dev eth0
    ip -n "lab-$host" route add default dev eth0
    for peer in "${NODES[@]}"; do
      [ "$peer" = "$host" ] || ip -n "lab-$host" route add "10.78.${peer#n}.0/24" via "$(address "$peer")"
    done
  done
  hub_nft -f - <<END
table bridge lab {
  set split { type ifname . ifname; }
  chain forward {
    type filter hook forward priority 0;
    iifname . oifname @split drop
  }
}
END
}

remove_network() {
  local host
  for host in "${HOSTS[@]}" hub; do
    [ ! -e "/run/netns/lab-$host" ] || ip netns del "lab-$host"
  done
}

cmd_cut() {
  require_host "${1:-}"
  ip -n lab-hub link set "$1" nomaster
}

plug_in() { ip -n lab-hub link set "$1" master br0; }

both_ways() { echo "{ \"$1\" . \"$2\", \"$2\" . \"$1\" }"; }

cmd_split() {
  require_host "${1:-}"
  require_host "${2:-}"
  [ "$1" != "$2" ] || die "cannot split $1 from itself. Name two different hosts."
  hub_nft add element bridge lab split "$(both_ways "$1" "$2")"
}

cmd_heal() {
  local host peer
  (($#)) || set -- "${HOSTS[@]}"
  for host in "$@"; do
    require_host "$host"
    plug_in "$host"
    # Deleting an absent element is an error, so one transaction adds each and then deletes it.
    for peer in "${HOSTS[@]}"; do
      [ "$peer" = "$host" ] || printf '%s element bridge lab split %s\n' \
        add "$(both_ways "$host" "$peer")" delete "$(both_ways "$host" "$peer")"
    done | hub_nft -f -
  done
}
