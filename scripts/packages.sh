# shellcheck shell=bash
# Sourced by the other scripts: installs Debian packages.

# Installs those of the named packages that are missing. Only then does it need root.
install_packages() {
  local package missing=() as_root=()
  for package in "$@"; do
    # One status for each architecture that the package is known in.
    if [[ $(dpkg-query --show --showformat '<${db:Status-Status}>' "$package" 2>/dev/null) != *'<installed>'* ]]; then
      missing+=("$package")
    fi
  done
  ((${#missing[@]})) || return 0
  ((EUID == 0)) || as_root=(sudo)
  echo "Installing ${missing[*]}" >&2
  "${as_root[@]}" apt-get update -qq
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get install -qq --no-install-recommends "${missing[@]}"
}
