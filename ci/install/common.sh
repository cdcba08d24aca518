#!/bin/bash
# What the checks in this directory share. They run under in-clean-root.
set -euo pipefail
[[ $(systemd-detect-virt --container) == container-other ]] || { echo "run this under ci/install/in-clean-root" >&2; exit 2; }

# A check that exits with this status runs again after a reboot, with the argument "rebooted".
export REBOOT=75

step() { printf '\n== %s\n' "$1"; }
fail() { echo "FAILED: $*" >&2; exit 1; }

# eventually COMMAND... retries for $PATIENCE seconds, then shows why it fails.
eventually() {
    local end=$((SECONDS + ${PATIENCE:-60}))
    while ((SECONDS < end)); do "$@" &>/dev/null && return; sleep 0.1; done
    "$@" || fail "$*"
}

sudo() { "$@"; }
apt() {
    nsenter --net=/proc/self/fd/3 apt-get -qy -o Dpkg::Use-Pty=0 -o Dpkg::Options::=--force-unsafe-io "$@" >/tmp/apt.log 2>&1 ||
        { cat /tmp/apt.log; fail "apt $*"; }
}

# as_documented PAGE TEXT runs the lines of a page of the manual that begin with the text.
as_documented() {
    local lines
    lines=$(grep -- "^$2" "/src/docs/$1") || fail "$1 has no line that begins with $2"
    echo "\$ $lines"
    eval "$lines"
}

# block_as_documented PAGE TEXT runs a block of commands, from the line that begins with the text.
block_as_documented() {
    local lines
    lines=$(sed -n "/^ *$2/,/\`\`\`/{/\`\`\`/q; s/^ *//p}" "/src/docs/$1")
    [[ $lines ]] || fail "$1 has no line that begins with $2"
    echo "$lines"
    eval "$lines"
}

# install_switch installs and starts the package, on a host that has Open vSwitch for its tools.
install_switch() {
    as_documented install.md 'sudo systemctl mask'
    apt install --no-install-recommends /src/bin/dpdkswitchd_*.deb
    as_documented install.md 'sudo systemctl enable'
}

# unprivileged COMMAND... runs as nobody, and with the host's huge pages out of sight.
unprivileged() {
    # shellcheck disable=SC2016 # the new shell expands it
    unshare --mount bash -ec 'for pools in /sys/kernel/mm/hugepages /sys/devices/system/node/*/hugepages; do mount -t tmpfs none "$pools"; done
        exec setpriv --reuid=65534 --regid=65534 --clear-groups "$@"' bash "$@"
}

# check_binary RECIPE tries the installed binary, outside the checkout.
check_binary() {
    cd /tmp
    step "It names its version and DPDK's"
    dpdkswitchd version | tee version
    { grep -qE '^dpdkswitchd v[0-9]+\.' version && grep -qE '^DPDK [0-9]+\.' version; } || fail "a version is missing"
    step "It forwards, with neither root nor huge pages"
    unprivileged "$1" 2>&1 | tee recipe
    grep -q 'ordinary memory' recipe || fail "it found huge pages"
    step "It measures itself"
    unprivileged dpdkswitchd bench routing --window 200ms
}
