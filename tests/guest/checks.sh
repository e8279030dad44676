# shellcheck shell=bash
# Sourced by the scripts that run inside a guest. A check that fails does not stop the later ones,
# since a boot is dear, but it fails the script.
set -uo pipefail
guest_tests=$(dirname "${BASH_SOURCE[0]}")
export device=/sys/class/infiniband/mlx4_0
providers=(stock ferrule)
failures=0
trap '((failures == 0)) || exit 1' EXIT
cd "$(mktemp --directory)" || exit
# The other cards' providers would double the time that a program takes to start. The host keeps them.
[[ $HOSTNAME == guest && -e /run/command ]] || { echo "this runs only in a guest of scripts/vm" >&2 && exit 1; }
find /etc/libibverbs.d -type f ! -name mlx4.driver -delete

# check NAME COMMAND...: runs COMMAND until its first error. Shows its last line, or all if it fails.
check() {
  local name=$1 start=$SECONDS status
  shift
  [[ $name =~ ${ONLY-} ]] || return 0
  (
    set -e
    "$@"
  ) >check.log 2>&1
  status=$?
  if ((status == 0)); then
    echo "ok      $name ($((SECONDS - start)) s): $(grep . check.log | tail -n 1)"
  else
    echo "FAILED  $name ($((SECONDS - start)) s), with status $status:"
    sed 's/^/    /' check.log
    ((++failures))
  fi
}

# check_both NAME FUNCTION ARGUMENT...: once for each provider, which is FUNCTION's first argument.
check_both() {
  local name=$1 function=$2 provider
  shift 2
  for provider in "${providers[@]}"; do
    check "$name, $provider" "$function" "$provider" "$@"
  done
}

wait_until() {
  local deadline=$((SECONDS + 90))
  until "$@"; do
    ((SECONDS < deadline)) || { echo "waited in vain for: $*" >&2 && return 1; }
    sleep 0.3
  done
}

# on PROVIDER COMMAND...: runs COMMAND, and requires that PROVIDER served the device.
on() {
  local provider=$1 witness library=libferrule
  shift
  [[ $provider == ferrule ]] || library=libmlx4
  witness=$(mktemp)
  WITNESS_FILE=$witness LD_PRELOAD=$PROGRAMS/witness.so \
    timeout "${LIMIT:-120}" ferrule try --provider "$provider" -- "$@"
  [[ $(sort -u "$witness") == */$library.so* ]] || { echo "not served by $provider: $*" && false; }
}

# Names the suite's tests for the cases in its tables, which are called PROGRAM::CASE.
table_tests() {
  local program
  for program in $("$SUITE" --list | sed -n 's/::every_case_is_run: test$//p'); do
    "$PROGRAMS/$program" --list | sed "s/^/$program::/"
  done
}

pingpong_tests() {
  "$SUITE" --list | sed -n 's/^\(utilities::ibv_.*pingpong.*\): test$/\1/p'
}

# Names the tests that the file of differences leaves out in any of the given places.
left_out() {
  local place
  for place; do
    sed -n "s/^\([a-z_]*::[a-z_0-9]*\) $place$/\1/p" "$guest_tests/differences"
  done
}

# conformance PLACES LISTER...: runs the tests that LISTER names, but for those left out in PLACES.
conformance() {
  local places tests
  read -ra places <<<"$1"
  mapfile -t tests < <("${@:2}" | grep -vxFf <(left_out everywhere "${places[@]}"))
  ((${#tests[@]}))
  "$SUITE" --test-threads 1 --show-output --exact "${tests[@]}" | tee suite.log
  grep -q 'run on ' suite.log
  echo "$(grep -c 'run on stock' suite.log) runs on stock, $(grep -c 'run on ferrule' suite.log) on ferrule"
}

# Stock passes fewer, since it lacks the ibv_wr_* API.
pyverbs() {
  local least=105
  [[ $1 == ferrule ]] || least=80
  cd "$(mktemp --directory)" || return
  LIMIT=900 on "$1" /usr/bin/python3 "$guest_tests/../conformance/programs/run_pyverbs.py"
  jq --raw-output '.skipped + .failed | to_entries[] | "\(.key): \(.value)"' results.json
  jq --raw-output 'map_values(length) | "\(.passed) pass, \(.skipped) skip, \(.failed) fail"' results.json
  jq --exit-status --argjson least $least '.failed == {} and (.passed | length) >= $least' results.json >/dev/null
}

# selftest OPTION...: it tries both providers by itself.
selftest() {
  timeout 900 ferrule selftest "$@"
}

# The index of port 1's IPv4 GID on an interface.
gid_index() {
  local gid
  for gid in "$device"/ports/1/gids/?; do
    if [[ $(<"$gid") == 0000:*:ffff:* && $(<"$device/ports/1/gid_attrs/ndevs/${gid##*/}") == "$1" ]]; then
      echo "${gid##*/}"
      return
    fi
  done
  return 1
} 2>/dev/null

listens_on() {
  [[ $(ss --no-header --listening --tcp sport "$1") ]]
}

# Puts an interface in a network namespace of its own, so that its traffic must cross the card.
move_away() {
  local interface=$1 address=$2
  ip netns add far
  ip link set "$interface" netns far
  ip -n far link set lo up
  ip -n far address add "$address/24" dev "$interface"
  ip -n far link set "$interface" up
}

has_carrier() {
  [[ $(ip "$@") == *LOWER_UP* ]]
}

# has_cm_listener [COMMAND...]: the command leads to another namespace.
has_cm_listener() {
  [[ $("$@" rdma resource show cm_id) == *LISTEN* ]]
}

# rping_client PROVIDER ADDRESS: with the data checked.
rping_client() {
  on "$1" rping -c -a "$2" -C 20 -V -v | tee rping.log
  [[ $(grep -c '^ping data: rdma-ping-' rping.log) == 20 ]]
}

# rping_to PROVIDER ADDRESS: the server is in the far namespace.
rping_to() {
  on "$1" ip netns exec far rping -s -a "$2" -C 20 -V &
  wait_until has_cm_listener ip netns exec far
  rping_client "$@"
  wait $!
}
