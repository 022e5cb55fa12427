# shellcheck shell=bash
# Volumes with a real size: a tmpfs or a disk for each claim, pinned to the node that the scheduler chose.
# They are mounted on the machine and propagate into the nodes, so they outlive a node's death.

VOLUMES=$RUN/volumes

create_storage() {
  mkdir -p "$VOLUMES"
  mount -t tmpfs -o mode=755 lab-volumes "$VOLUMES"
  mount --make-shared "$VOLUMES"
}

remove_storage() {
  local disk
  for disk in $(disks_of); do delete_disk "$disk"; done
  if mountpoint -q "$VOLUMES"; then umount --recursive --lazy "$VOLUMES"; fi
}

# The provisioner shares the machine's mounts, and the control plane's network.
start_provisioner() { spawn storage cp -- storage; }

# Runs a command among the machine's own mounts. What `lab exec` mounts, no host would see.
on_machine() { nsenter --target "$(init_pid storage)" --mount "$@"; }

init_storage() {
  hostname storage
  retry 180 kubectl apply -f "$HERE/storage-classes.yaml"
  supervise claims serve_claims
  supervise volumes reclaim_volumes
  wait
}

watch_objects() { kubectl get "$1" --all-namespaces --watch --output-watch-events --output json; }

# Both loops act on every change of an object, so each step can be repeated.
serve_claims() {
  local step uid bytes object
  watch_objects pvc | jq --raw-output --unbuffered --arg root "$VOLUMES" --from-file "$HERE/claims.jq" |
    while read -r step uid bytes object; do
      persist "${step}_volume" "$VOLUMES/$uid" "$bytes" "$object"
    done
}

reclaim_volumes() {
  local name path
  watch_objects pv | jq --raw-output --unbuffered '
    select(.type != "DELETED") | .object
    | select(.metadata.annotations["pv.kubernetes.io/provisioned-by"] // "" | startswith("lab.local/"))
    | select(.status.phase == "Released" and .spec.persistentVolumeReclaimPolicy == "Delete")
    | "\(.metadata.name) \(.spec.local.path)"' |
    while read -r name path; do persist delete_volume "$name" "$path"; done
}

persist() {
  for _ in 1 2 3 4 5; do
    if "$@"; then return; fi
    sleep 1
  done
}

# create_volume PATH BYTES "TYPE NODE PERSISTENT_VOLUME"
create_volume() {
  local type node object
  read -r type node object <<<"$3"
  if mountpoint -q "$1"; then
    kubectl get pv "pvc-${1##*/}" >/dev/null && return
  elif [ "$type" != tmpfs ]; then
    mkdir -p "$1" && create_disk "$1" "$2" "$type" "$node" || return
  else
    # A new ext4 volume has a lost+found, which trips programs that expect an empty folder.
    mkdir -p "$1" && mount -t tmpfs -o "size=$2,mode=755" lab-volume "$1" && mkdir -m 700 "$1/lost+found" || return
  fi
  kubectl create -f - <<<"$object"
}

# grow_volume PATH BYTES "NAMESPACE CLAIM VOLUME SIZE"
grow_volume() {
  local namespace claim volume size path
  read -r namespace claim volume size <<<"$3"
  # A claim that was made again has a new UID, and its volume keeps the old path.
  path=$(kubectl get pv "$volume" --output 'jsonpath={.spec.local.path}') &&
    [[ $path = "$VOLUMES"/* ]] &&
    if is_disk "$path"; then grow_disk "$path" "$2"; else mount -o "remount,size=$2" "$path"; fi &&
    kubectl patch pv "$volume" --type merge --patch "{\"spec\": {\"capacity\": {\"storage\": \"$size\"}}}" &&
    kubectl patch pvc "$claim" --namespace "$namespace" --subresource status --type merge \
      --patch "{\"status\": {\"capacity\": {\"storage\": \"$size\"}, \"conditions\": null}}"
}

# delete_volume NAME PATH
delete_volume() {
  [[ $2 = "$VOLUMES"/* ]] || return 0
  if is_disk "$2"; then
    delete_disk "$2" && rmdir "$2" || return
  elif mountpoint -q "$2"; then
    # Emptying it frees the memory even while some namespace still holds the mount.
    find "$2" -mindepth 1 -delete && umount --lazy "$2" && rmdir "$2" || return
  fi
  kubectl delete pv "$1" --ignore-not-found --wait=false
}
