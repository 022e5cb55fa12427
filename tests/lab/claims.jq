# Turns a watch of claims into the provisioner's steps, one a line: STEP UID BYTES DETAILS.

def bytes:
  capture("^(?<number>[0-9.]+([eE][0-9]+)?)(?<unit>.*)$")
  | (.number | tonumber) * {"m": 0.001, "": 1, "k": 1e3, "M": 1e6, "G": 1e9, "T": 1e12, "P": 1e15, "E": 1e18,
      "Ki": pow(2; 10), "Mi": pow(2; 20), "Gi": pow(2; 30), "Ti": pow(2; 40), "Pi": pow(2; 50), "Ei": pow(2; 60)}[.unit]
  | [ceil, 1e15] | min;

# Every node sees every volume, so one that is to be shared is simply not pinned.
def reach($node):
  if any(.spec.accessModes[]; . == "ReadWriteMany") then {operator: "Exists"} else {operator: "In", values: [$node]} end;

def volume($provisioner; $node): {
  apiVersion: "v1",
  kind: "PersistentVolume",
  metadata: {name: "pvc-\(.metadata.uid)", annotations: {"pv.kubernetes.io/provisioned-by": $provisioner}},
  spec: {
    capacity: .spec.resources.requests,
    accessModes: .spec.accessModes,
    storageClassName: .spec.storageClassName,
    persistentVolumeReclaimPolicy: "Delete",
    local: {path: "\($root)/\(.metadata.uid)"},
    claimRef: (.metadata | {namespace, name, uid}),
    nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: "kubernetes.io/hostname"} + reach($node)]}]}}
  }
};

select(.type != "DELETED") | .object | select(.metadata.deletionTimestamp | not)
| .metadata.annotations as $notes
| .spec.resources.requests.storage as $size
| if .status.phase == "Pending" and (.spec.volumeName | not) then
    ($notes["volume.kubernetes.io/storage-provisioner"] // "" | select(startswith("lab.local/"))) as $provisioner
    | ($notes["volume.kubernetes.io/selected-node"] // empty) as $node
    | ($provisioner | ltrimstr("lab.local/")) as $type
    | "create \(.metadata.uid) \($size | bytes) \($type) \($node) \(volume($provisioner; $node) | tojson)"
  elif .status.phase == "Bound" and ($size | bytes) > (.status.capacity.storage | bytes) then
    select(.spec.volumeName | startswith("pvc-"))
    | "grow \(.metadata.uid) \($size | bytes) \(.metadata.namespace) \(.metadata.name) \(.spec.volumeName) \($size)"
  else empty end
