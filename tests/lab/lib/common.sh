# shellcheck shell=bash
# Paths, addresses and helpers that every part of the lab shares.

# What is slow to make stays under $LAB between runs. All that belongs to one run is under $RUN.
export LAB=${LAB:-/var/tmp/pgkeel-lab}
export LAB_KUBERNETES=${LAB_KUBERNETES:-1.34} LAB_HELM=${LAB_HELM:-4}
TOOLS=$LAB/tools
[ "$LAB_KUBERNETES $LAB_HELM" = "1.34 4" ] || TOOLS+=-$LAB_KUBERNETES-helm$LAB_HELM
RUN=$LAB/run
PROJECT=$(realpath "$HERE/../..")
NODES=(n1 n2 n3)
HOSTS=(cp client "${NODES[@]}")
API=10.77.0.1
CLIENT=10.77.0.2
export PATH=$TOOLS/bin:$PATH:/usr/sbin:/sbin KUBECONFIG=$RUN/admin.conf
# Kubernetes and its tools are written in Go, and the lab has more memory than CPU time.
export GOGC=400

say() { echo "lab: $*" >&2; }

die() {
  say "$@"
  exit 1
}

have() { type "$@" >/dev/null 2>&1; }

require_root() {
  [ "$(id -u)" = 0 ] ||
    die "needs root, to create namespaces, mounts and cgroups. Run it again with: sudo -E env \"PATH=\$PATH\" ..."
}

require_host() {
  local host
  for host in "${HOSTS[@]}"; do [ "$host" != "${1:-}" ] || return 0; done
  die "there is no host '${1:-}'. The hosts are: ${HOSTS[*]}."
}

address() {
  case $1 in
    cp) echo "$API" ;;
    client) echo "$CLIENT" ;;
    *) echo "10.77.0.1${1#n}" ;;
  esac
}

in_cp() { nsenter --net=/run/netns/lab-cp "$@"; }
kube() { in_cp kubectl "$@"; }

# retry SECONDS COMMAND...
retry() {
  local deadline=$((SECONDS + $1))
  shift
  until "$@" >/dev/null 2>&1; do
    ((SECONDS < deadline)) || die "timed out waiting for: $*. The logs are in $RUN/log."
    sleep 0.2
  done
}

# Waits for the given background jobs, and fails if any of them did.
wait_all() {
  local job status=0
  for job in "$@"; do wait "$job" || status=$?; done
  return "$status"
}
