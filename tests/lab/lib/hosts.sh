# shellcheck shell=bash
# A host is a PID namespace, so killing its first process kills all of it.

# spawn NAME NETWORK UNSHARE_FLAGS... -- INIT ARGUMENTS...
spawn() {
  local name=$1 network=$2 flags=()
  shift 2
  while [ "$1" != -- ]; do
    flags+=("$1")
    shift
  done
  shift
  (
    # A host outlives its caller, and must not hold the caller's locks, pipes or folder.
    for fd in /proc/self/fd/*; do
      fd=${fd##*/}
      if ((fd > 2 && fd != 255)); then exec {fd}>&-; fi
    done
    cd /
    exec setsid nsenter "--net=/run/netns/lab-$network" unshare --pid --fork --kill-child --uts "${flags[@]}" \
      "$RUN/scripts/lab" _init "$@"
  ) </dev/null >>"$RUN/log/$name.log" 2>&1 &
  echo $! >"$RUN/$name.pid"
  # In CI the log goes with the lab, so it is shown here.
  (retry 10 init_pid "$name") || die "$name did not boot: $(tail "$RUN/log/$name.log")"
}

# Mounts are received from the machine, so that volumes made later appear on the nodes.
boot() { spawn "$1" "$1" --ipc --mount --propagation slave --mount-proc -- "${1%%[0-9]*}" "$1"; }

init_pid() { [ -f "$RUN/$1.pid" ] && pgrep -P "$(<"$RUN/$1.pid")" -f 'lab _init '; }
running() { init_pid "$1" >/dev/null; }

halt() {
  local pid
  pid=$(init_pid "$1") || return 0
  kill -KILL "$pid"
  retry 60 test ! -d "/proc/$pid"
}

# supervise NAME COMMAND...: restarts the command when it exits, as systemd would.
supervise() {
  local log
  log=$RUN/log/$(hostname)-$1.log
  shift
  while :; do
    "$@" >>"$log" 2>&1 || true
    sleep 1
  done &
}

start_proxy() {
  supervise proxy kube-proxy --kubeconfig "$KUBECONFIG" --cluster-cidr 10.78.0.0/16 --oom-score-adj 0 \
    --conntrack-max-per-core 0 --conntrack-tcp-timeout-established 0 --conntrack-tcp-timeout-close-wait 0 "$@"
}

# Where users and tests stand. It is no node, so its kube-proxy borrows a node's name.
init_client() {
  hostname client
  cat >"$RUN/Corefile" <<END
cluster.local:53 {
  bind $CLIENT
  kubernetes cluster.local {
    kubeconfig $KUBECONFIG kubernetes-super-admin@kubernetes
    ttl 5
  }
}
lab.local:53 {
  bind $CLIENT
  hosts /dev/null {
    $CLIENT $S3_NAME
  }
}
END
  until kubectl get node n1 >/dev/null 2>&1; do sleep 1; done
  supervise dns coredns -conf "$RUN/Corefile"
  start_proxy --hostname-override n1
  wait
}

cmd_kill() {
  require_host "${1:-}"
  halt "$1"
}

cmd_start() {
  require_host "${1:-}"
  if rm "$RUN/$1.unpowered" 2>/dev/null; then plug_in "$1"; fi
  running "$1" || boot "$1"
}

cmd_on() {
  local pid
  require_host "${1:-}"
  (($# > 1)) || die "usage: lab on HOST COMMAND"
  pid=$(init_pid "$1") || die "$1 is not running. Boot it with: lab start $1"
  nsenter --target "$pid" --all "${@:2}"
}

cmd_exec() {
  (($#)) || die "usage: lab exec COMMAND"
  # These settings point the tests at the lab: see docs/contributing/testing.md.
  export PGKEEL_TEST_LAB=$SELF PGKEEL_TEST_KUBECONFIG=$KUBECONFIG PGKEEL_TEST_AUDIT_LOG=$RUN/log/audit.jsonl \
    PGKEEL_TEST_CHART=$RUN/chart.tgz PGKEEL_TEST_VALUES=$RUN/values.json PGKEEL_TEST_POSTGRES=lab.local/postgres \
    PGKEEL_TEST_S3=$S3/server.json
  # shellcheck disable=SC2016 # The inner shell expands these.
  exec nsenter --net=/run/netns/lab-client unshare --mount --propagation slave \
    sh -c 'mount --bind "$0" /etc/resolv.conf && exec "$@"' "$RUN/resolv.conf" "$@"
}
