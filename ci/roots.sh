#!/bin/bash
# Makes Debian roots, for ci/in-release and ci/install/in-clean-root. Needs root and debootstrap.
# They take minutes to make, so they stay under $ROOTS. Remove that directory to have them made anew.
roots=${ROOTS:-/var/tmp/dpdkswitchd-roots}

# make_base RELEASE makes $roots/RELEASE, a minimal Debian with systemd, which nothing changes afterwards.
make_base() {
    local base=$roots/$1
    [[ ! -e $base.made ]] || return 0
    mkdir -p "$roots"
    rm -rf --one-file-system "$base"
    if [[ $1 == sid ]]; then # an older debootstrap cannot always install it
        make_base trixie
        cp -a "$roots/trixie" "$base"
        sed -i 's/ trixie / sid /' "$base/etc/apt/sources.list"
        in_root "$base" sh -ec 'apt-get -qq update; apt-get -qq dist-upgrade'
    else
        debootstrap --variant=minbase --include=systemd,systemd-sysv,dbus "$1" "$base"
        apt-config dump Acquire::Check-Valid-Until Acquire::http::Proxy >"$base/etc/apt/apt.conf.d/99from-host"
        echo force-unsafe-io >"$base/etc/dpkg/dpkg.cfg.d/unsafe-io"
    fi
    touch "$base.made"
}

# make_root RELEASE NAME [PACKAGE...] makes $roots/RELEASE-NAME, a copy of the base, and installs in it the packages that it lacks.
make_root() {
    local root=$roots/$1-$2
    if [[ ! -e $root.made ]]; then
        make_base "$1"
        rm -rf --one-file-system "$root"
        cp -a "$roots/$1" "$root"
        touch "$root.made"
    fi
    local wanted=etc/systemd/system/multi-user.target.wants base=$roots/$1
    shift 2
    [[ $(<"$root.made") != "$*" ]] || return 0
    in_root "$root" sh -ec 'apt-get -qq update; apt-get -qq --no-install-recommends install "$@"' sh "$@"
    rm -rf "${root:?}/$wanted" # nor at boot
    cp -a "$base/$wanted" "$root/$wanted"
    echo "$*" >"$root.made"
}

# in_root ROOT COMMAND... runs a command that installs packages. No service starts.
in_root() {
    local root=$1
    cp /etc/hosts /etc/resolv.conf "$root/etc"
    printf '#!/bin/sh\nexit 101\n' | install /dev/stdin "$root/usr/sbin/policy-rc.d"
    unshare --pid --fork --kill-child --mount-proc="$root/proc" --uts \
        chroot "$root" env -i PATH=/usr/sbin:/usr/bin DEBIAN_FRONTEND=noninteractive "${@:2}" </dev/null
    rm "$root/usr/sbin/policy-rc.d"
}

# lend_go ROOT SCRATCH mounts Go and its caches, in the place of downloads. The modules that the root adds go to SCRATCH.
lend_go() {
    local goroot modules cache
    { read -r goroot; read -r modules; read -r cache; } < <(go env GOROOT GOMODCACHE GOCACHE)
    mount --mkdir --bind -o ro "$goroot" "$1/usr/local/go"
    mount --mkdir --bind "$cache" "$1/root/.cache/go-build"
    mkdir -p "$2/modules" "$2/modules-work"
    mount --mkdir -t overlay -o "lowerdir=$modules,upperdir=$2/modules,workdir=$2/modules-work" overlay "$1/root/go/pkg/mod"
}

# root_environment prints a variable a line. With other GOFLAGS, the lent cache would not fit.
root_environment() {
    printf '%s\n' HOME=/root PATH=/usr/local/go/bin:/usr/local/bin:/usr/sbin:/usr/bin LC_ALL=C.UTF-8 DEBIAN_FRONTEND=noninteractive \
        "GOFLAGS=$(go env GOFLAGS)"
}
