# shellcheck shell=bash
# The host `cp`: etcd, the API server, the controllers and the scheduler.

create_credentials() {
  local flags=(--cert-dir "$RUN/pki" --kubernetes-version "v$LAB_KUBERNETES.0")
  in_cp kubeadm init phase certs ca "${flags[@]}"
  in_cp kubeadm init phase certs apiserver "${flags[@]}" --apiserver-advertise-address "$API" --service-cidr 10.96.0.0/16
  in_cp kubeadm init phase certs apiserver-kubelet-client "${flags[@]}"
  openssl genrsa -out "$RUN/pki/sa.key" 2048
  openssl rsa -in "$RUN/pki/sa.key" -pubout -out "$RUN/pki/sa.pub"
  in_cp kubeadm init phase kubeconfig super-admin "${flags[@]}" --kubeconfig-dir "$RUN" --apiserver-advertise-address "$API"
  mv "$RUN/super-admin.conf" "$KUBECONFIG"
} >"$RUN/log/kubeadm.log" 2>&1

init_cp() {
  hostname cp
  cat >"$RUN/audit-policy.yaml" <<END
apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
rules: [{level: Metadata, userGroups: ["system:serviceaccounts"]}]
END
  # etcd's data is in memory, so that a busy disk does not slow the API server down.
  supervise etcd etcd --data-dir "$VOLUMES/etcd" --experimental-watch-progress-notify-interval 5s
  # This host runs no kube-proxy: aggregator routing takes the API server straight to a webhook's pods.
  # OwnerReferencesPermissionEnforcement is on, as in OpenShift.
  supervise apiserver kube-apiserver --etcd-servers http://127.0.0.1:2379 --advertise-address "$API" \
    --service-cluster-ip-range 10.96.0.0/16 --authorization-mode Node,RBAC --allow-privileged \
    --enable-admission-plugins OwnerReferencesPermissionEnforcement --enable-aggregator-routing \
    --client-ca-file "$RUN/pki/ca.crt" \
    --tls-cert-file "$RUN/pki/apiserver.crt" --tls-private-key-file "$RUN/pki/apiserver.key" \
    --kubelet-client-certificate "$RUN/pki/apiserver-kubelet-client.crt" \
    --kubelet-client-key "$RUN/pki/apiserver-kubelet-client.key" --kubelet-preferred-address-types InternalIP \
    --service-account-key-file "$RUN/pki/sa.pub" --service-account-signing-key-file "$RUN/pki/sa.key" \
    --service-account-issuer https://kubernetes.default.svc \
    --audit-policy-file "$RUN/audit-policy.yaml" --audit-log-path "$RUN/log/audit.jsonl" --audit-log-maxsize 10000
  retry 180 kubectl get --raw /readyz
  supervise controllers kube-controller-manager --kubeconfig "$KUBECONFIG" --leader-elect=false \
    --root-ca-file "$RUN/pki/ca.crt" --service-account-private-key-file "$RUN/pki/sa.key" \
    --kube-api-qps 100 --kube-api-burst 200 --pvclaimbinder-sync-period 3s
  supervise scheduler kube-scheduler --kubeconfig "$KUBECONFIG" --leader-elect=false
  wait
}
