# shellcheck shell=bash
# MinIO from conda-forge, at the address of `client`. One MinIO speaks one scheme, so there are two.

MINIO_VERSION=2025.01.20
MINIO=$LAB/minio-$MINIO_VERSION
S3=$RUN/s3
S3_HTTP=$CLIENT:9000
S3_HTTPS=$CLIENT:9443
# The lab's DNS server knows this name.
S3_NAME=s3.lab.local
S3_USER=lab

create_s3_credentials() {
  local request=(openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 3650)
  mkdir -p "$S3"/{http,https}/{certs,data}
  openssl rand -hex 20 >"$S3/secret"
  "${request[@]}" -subj /CN=lab-s3-ca -keyout "$S3/ca.key" -out "$S3/ca.crt"
  "${request[@]}" -subj /CN=lab-s3 -CA "$S3/ca.crt" -CAkey "$S3/ca.key" \
    -addext basicConstraints=CA:FALSE -addext "subjectAltName=IP:$CLIENT,DNS:$S3_NAME" \
    -keyout "$S3/https/certs/private.key" -out "$S3/https/certs/public.crt"
} 2>"$RUN/log/s3-openssl.log"

init_s3() {
  hostname s3
  MINIO_ROOT_PASSWORD=$(<"$S3/secret")
  export MINIO_ROOT_USER=$S3_USER MINIO_ROOT_PASSWORD MINIO_UPDATE=off MINIO_BROWSER=off HOME=$S3
  supervise http "$MINIO/bin/minio" server --quiet --address "$S3_HTTP" --certs-dir "$S3/http/certs" "$S3/http/data"
  supervise https "$MINIO/bin/minio" server --quiet --address "$S3_HTTPS" --certs-dir "$S3/https/certs" "$S3/https/data"
  wait
}

# s3_put URL [BODY]
s3_put() {
  local digest
  digest=$(printf %s "${2:-}" | sha256sum)
  nsenter --net=/run/netns/lab-client curl --silent --fail --max-time 20 --noproxy '*' --cacert "$S3/ca.crt" \
    --aws-sigv4 aws:amz:us-east-1:s3 --user "$S3_USER:$(<"$S3/secret")" \
    --header "x-amz-content-sha256: ${digest%% *}" --request PUT --data "${2:-}" "$1"
}

cmd_s3() {
  conda_env "$MINIO" "minio-server=$MINIO_VERSION"
  if running s3 && [ -f "$S3/server.json" ]; then return; fi
  say "starting the S3 server"
  halt s3
  rm -rf "$S3"
  create_s3_credentials
  spawn s3 client -- s3
  retry 60 s3_put "http://$S3_HTTP/backups"
  retry 60 s3_put "https://$S3_HTTPS/backups"
  retry 60 s3_put "http://$S3_HTTP/full"
  retry 60 s3_put "http://$S3_HTTP/minio/admin/v3/set-bucket-quota?bucket=full" '{"quota":1,"size":1,"quotatype":"hard"}'
  jq -n --arg http "$S3_HTTP" --arg https "$S3_HTTPS" --arg name "$S3_NAME" --arg id "$S3_USER" \
    --arg secret "$(<"$S3/secret")" --rawfile ca "$S3/ca.crt" '{$http, $https, $name, $id, $secret, $ca}' >"$S3/server.json"
}
