# shellcheck shell=bash
# Sourced by scripts/vm and its tests: unpacks Debian packages into a cache. Nothing here is installed.

cache=${XDG_CACHE_HOME:-$HOME/.cache}/ferrule-tests/vm

fail() {
  echo "vm: $1" >&2
  exit "${2:-125}"
}

# Runs apt-get on SUITE from this machine's Debian mirror, with lists of its own in $apt_state.
suite_apt() {
  local suite=$1
  shift
  apt-get -o Dir::Etc::SourceList="$apt_state/sources.list" -o Dir::Etc::SourceParts=/dev/null \
    -o Dir::State::Lists="$apt_state/lists" -o Dir::State::Status=/dev/null \
    -o Dir::Cache="$apt_state" -o Dir::Cache::pkgcache=pkgcache.bin \
    -o APT::Default-Release="$suite" -o APT::Install-Recommends=false \
    -o APT::Sandbox::User="$(id -un)" -o Acquire::Languages=none "$@"
}

# unpack FOLDER SUITE PATTERN PACKAGE...: of the packages and all that they need, those that match.
unpack() {
  local folder=$1 suite=$2 pattern=$3 apt_state=$1/apt release mirror source chosen deb
  shift 3
  release=$(sed -n 's/^VERSION_CODENAME=//p' /etc/os-release)
  # shellcheck disable=SC2016 # apt expands it.
  mirror=$(apt-get indextargets --no-release-info --format '$(REPO_URI)' "Release: $release" \
    'Component: main' | sed -n 1p)
  [[ $mirror ]] || fail "apt's sources name no Debian mirror for $release"

  mkdir -p "$apt_state"/{lists,archives}/partial
  for source in "${suite%-backports}" "$suite"; do
    echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror $source main"
  done | uniq >"$apt_state/sources.list"
  suite_apt "$suite" -qq --error-on=any update
  suite_apt "$suite" --simulate install "$@" |
    awk -v pattern="$pattern" '$1 == "Inst" && $2 ~ pattern { print $2 "=" substr($3, 2) }' \
      >"$apt_state/chosen"
  mapfile -t chosen <"$apt_state/chosen"
  (cd "$apt_state" && suite_apt "$suite" -qq download "${chosen[@]}")
  for deb in "$apt_state"/*.deb; do
    dpkg-deb --extract "$deb" "$folder"
  done
  rm -r "$apt_state"
}

# Debian 13's backports have the first QEMU with a vfio-user client.
unpack_qemu() {
  unpack "$1" trixie-backports . qemu-system-x86 busybox-static
}

unpack_kernel() {
  local folder=$1 suite=$2 image setup_sectors payload length
  unpack "$folder" "$suite" '^linux-(image|base|binary|modules)-[0-9]' linux-image-amd64
  [[ -e $folder/lib ]] || ln -s usr/lib "$folder/lib"
  depmod --basedir "$folder" "$(ls "$folder/lib/modules")"

  # An emulated CPU takes seconds to decompress the kernel, so do it once, here. The offsets are
  # those of setup_sects and payload_offset in the x86 boot protocol.
  image=$(find "$folder" -type f -name 'vmlinuz*' -print -quit)
  setup_sectors=$(od -An -tu1 -j $((0x1f1)) -N1 "$image")
  read -r payload length < <(od -An -tu4 -j $((0x248)) -N8 "$image")
  # The payload ends with four bytes of its own length. zstd also reads xz.
  dd if="$image" iflag=skip_bytes,count_bytes bs=1M status=none \
    skip=$(((setup_sectors + 1) * 512 + payload)) count=$((length - 4)) |
    zstd --quiet --decompress >"$folder/vmlinux"
}

# cached NAME FUNCTION ARGUMENT...: has FUNCTION fill $cache/NAME, unless an earlier run has.
cached() {
  local folder=$cache/$1 fill=$2
  shift 2
  [[ ! -e $folder/complete ]] || return 0
  mkdir -p "$cache"
  {
    flock 9
    if [[ ! -e $folder/complete ]]; then
      echo "Unpacking Debian packages into $folder"
      rm -rf "$folder"
      "$fill" "$folder" "$@"
      touch "$folder/complete"
    fi
  } 9>"$folder.lock" </dev/null >&2
}
