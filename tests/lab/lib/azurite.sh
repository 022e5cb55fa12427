# shellcheck shell=bash
# Azurite, Microsoft's emulator of Azure Storage, from npm.

AZURITE_VERSION=3.37.0

# Prints the path of a program that starts its blob service.
install_azurite() {
  local env=$LAB/azurite-$AZURITE_VERSION
  conda_env "$env" nodejs=22
  (
    flock 9
    [ ! -x "$env/azurite" ] || exit 0
    say "installing Azurite from npm"
    PATH=$env/bin:$PATH npm install --silent --ignore-scripts --no-audit --prefix "$env" "azurite@$AZURITE_VERSION" >&2
    printf '#!/bin/sh\nexec "%s" "%s" --disableTelemetry "$@"\n' \
      "$env/bin/node" "$env/node_modules/.bin/azurite-blob" >"$env/azurite"
    chmod +x "$env/azurite"
  ) 9>"$env.lock"
  echo "$env/azurite"
}
