# shellcheck shell=bash
# What `make release` and its test need.

# Installs only what is missing, and prints a PATH that has it all.
cmd_release-tools() {
  local DEBIAN_PACKAGES=(debian-archive-keyring jq mmdebstrap)
  install_debian_packages
  have helm || conda_env "$LAB/helm-$LAB_HELM" "kubernetes-helm=$LAB_HELM"
  echo "$PATH:$LAB/helm-$LAB_HELM/bin"
}

# Prints the path of the layer. It is made ahead of the tests, which have no route to Debian's packages.
cmd_pooler-layer() {
  local layer
  layer=$OTHER_IMAGES/pooler-layer-$(sha256sum <"$PROJECT/release/pooler-layer" | cut -c1-12).tar
  mkdir -p "$OTHER_IMAGES"
  [ -f "$layer" ] || "$PROJECT/release/pooler-layer" "$layer" >&2
  echo "$layer"
}
