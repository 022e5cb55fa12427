# shellcheck shell=bash
# Fetches the lab's programs, from Debian and conda-forge.

DEBIAN_PACKAGES=(buildah busybox-static conntrack containerd containernetworking-plugins curl
  debian-archive-keyring e2fsprogs etcd-server iproute2 iptables jq libpostgresql-jdbc-java lua-check mmdebstrap nftables
  openssl procps runc shellcheck xfsprogs)

conda_client() {
  local client
  for client in micromamba mamba conda; do
    if have "$client"; then
      echo "$client"
      return
    fi
  done
  die "needs one of micromamba, mamba and conda on PATH, to fetch Kubernetes and PostgreSQL from conda-forge."
}

# conda_env PREFIX PACKAGE...: installs once. An interrupted install leaves no marker, and is redone.
conda_env() {
  local prefix=$1 client
  shift
  [ ! -e "$prefix/.complete" ] || return 0
  client=$(conda_client)
  mkdir -p "$(dirname "$prefix")" || die "cannot write to $LAB. Set LAB to a folder of your own."
  (
    flock 9
    [ ! -e "$prefix/.complete" ] || exit 0
    say "installing $* from conda-forge"
    rm -rf "$prefix"
    "$client" create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge "$@" >&2
    touch "$prefix/.complete"
  ) 9>"$prefix.lock"
}

install_debian_packages() {
  local services=() service missing=() package
  have apt-get dpkg-query || die "needs Debian or Ubuntu, to install: ${DEBIAN_PACKAGES[*]}."
  for package in "${DEBIAN_PACKAGES[@]}"; do
    # Docker's containerd.io package provides these two, and conflicts with Debian's.
    if [[ $package = containerd || $package = runc ]] && have "$package"; then continue; fi
    [ "$(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null)" = installed ] || missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  [ "$(id -u)" = 0 ] || die "needs root, to install from Debian: ${missing[*]}."

  # Installing these packages starts machine-wide services, which the lab does not use.
  # A service that was there before is the user's, and is left alone.
  for service in etcd containerd; do have "$service" || services+=("$service"); done
  say "installing ${missing[*]} from Debian"
  apt-get update -qq || say "some package lists could not be refreshed; trying with the old ones"
  DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null
  for service in "${services[@]}"; do
    if [ -d /run/systemd/system ] && have "$service"; then systemctl disable --now "$service"; fi
  done
}

install_tools() {
  [ -e "$TOOLS/.complete" ] || conda_client >/dev/null
  install_debian_packages
  conda_env "$TOOLS" kubernetes-{server,client}="$LAB_KUBERNETES" "kubernetes-helm=$LAB_HELM" coredns
}

cmd_install() {
  install_tools
  build_busybox
  local major
  for major in "${DEFAULT_MAJORS[@]}"; do build_postgres "$major"; done
}

cmd_which() {
  local version package=${1:-}
  case ${1:-} in
    cargo-nextest) version=0.9.132 ;;
    cargo-deny) version=0.19.0 ;;
    actionlint) version=1.7.12 ;;
    kubectl-krew) version=0.5.0 ;;
    age) version=1.3.1 ;;
    argocd) version=3.4.3 package=argocd-cli ;;
    minio) conda_env "$MINIO" "minio-server=$MINIO_VERSION" && echo "$MINIO/bin/minio" && return ;;
    azurite) install_azurite && return ;;
    *) die "the lab has no program '${1:-}'. It has cargo-nextest, cargo-deny, actionlint, kubectl-krew, argocd, age, minio and azurite." ;;
  esac
  conda_env "$LAB/$1-$version" "$package=$version"
  echo "$LAB/$1-$version/bin/$1"
}
