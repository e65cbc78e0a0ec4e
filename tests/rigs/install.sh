#!/bin/bash
# Installs the real servers that the tests run against. Run it as root, on Debian. It does nothing when all is there.
# Slurm, munge, systemd, node_exporter and Alertmanager are installed with apt; the rest lands in $NODEWARD_TOOLS.
# With the argument `image`, it adds what `make test-helm` needs.
set -euo pipefail

tools=${NODEWARD_TOOLS:-${TMPDIR:-/tmp}/nodeward-tools}
kubernetes=1.34
packages=(
    ipmitool openipmi
    gcc libc6-dev iperf3 iproute2 libfaketime libseccomp2 openssl util-linux systemd prometheus-node-exporter
    munge slurm-client slurmctld slurmd slurmrestd slurm-wlm-jwt-plugin mmdebstrap
    ansible-core chromium fonts-dejavu-core git prometheus-alertmanager
)
[ "${1:-}" != image ] || packages+=(buildah containernetworking-plugins dnsmasq-base iptables)
# These are only unpacked, so that they cannot replace or disturb the machine's own container runtime.
unpacked=(busybox-static containerd runc nats-server prometheus)
skipped=()

fail() {
    echo "tests/rigs/install.sh: $*" >&2
    exit 1
}

apt() {
    local options=(-qq -o DPkg::Lock::Timeout=600)
    [ -n "${apt_updated:-}" ] || apt-get "${options[@]}" update
    apt_updated=yes
    DEBIAN_FRONTEND=noninteractive apt-get "${options[@]}" "$@"
}

install_packages() {
    local package wanted=()
    for package in "${packages[@]}"; do
        [ "$(dpkg-query -Wf '${db:Status-Status}' "$package" 2>/dev/null)" = installed ] || wanted+=("$package")
    done
    [ ${#wanted[@]} != 0 ] || return 0
    echo "Installing ${wanted[*]}"
    # The tests start their own servers. This policy keeps the packages from starting theirs.
    if [ ! -e /usr/sbin/policy-rc.d ]; then
        trap 'rm -f /usr/sbin/policy-rc.d' EXIT
        install -m 755 <(printf '#!/bin/sh\nexit 101\n') /usr/sbin/policy-rc.d
    fi
    apt install -y --no-install-recommends "${wanted[@]}"
    for package in "${wanted[@]}"; do # nor shall they start at the next boot
        if [ -e "/lib/systemd/system/$package.service" ] || [ -e "/etc/init.d/$package" ]; then
            systemctl --quiet disable "$package"
        fi
    done
}

unpack_packages() {
    local archive
    [ ! -d deb ] || return 0
    echo "Unpacking ${unpacked[*]} into $tools"
    rm -rf deb.partial
    mkdir deb.partial
    (cd deb.partial && apt -o APT::Sandbox::User=root download "${unpacked[@]}")
    for archive in deb.partial/*.deb; do
        dpkg --extract "$archive" deb.partial
        rm "$archive"
    done
    mv deb.partial deb
}

# unpack_slurm RELEASE SUITE: the /usr of another Debian suite, with its Slurm and what that needs.
unpack_slurm() {
    local daemon folder=slurm-$1
    local wanted=slurmctld,slurmd,slurm-client,slurmrestd,slurm-wlm-jwt-plugin,dash,coreutils,util-linux
    [ ! -d "$folder" ] || return 0
    echo "Unpacking Slurm $1 from Debian $2 into $tools"
    rm -rf "$folder.partial"
    mmdebstrap --quiet --mode=root --variant=extract --include=$wanted "$2" "$folder.partial"
    for daemon in slurmctld slurmd slurmstepd; do # as update-alternatives would
        ln -s $daemon-wlm "$folder.partial/usr/sbin/$daemon"
    done
    mv "$folder.partial" "$folder"
}

# conda FOLDER PROGRAM PACKAGE...: install the packages into FOLDER, unless PROGRAM is there.
conda() {
    local folder=$1 program=$2
    shift 2
    [ ! -x "$folder/$program" ] || return 0
    if ! command -v micromamba >/dev/null; then
        skipped+=("$*")
        return
    fi
    echo "Installing $* into $tools"
    rm -rf "$folder"
    micromamba create --quiet --yes --prefix "$tools/$folder" --channel conda-forge "$@"
}

[ "$(id -u)" = 0 ] || fail "needs root: run it with sudo"
command -v apt-get >/dev/null || fail "needs apt; docs/development.md lists the programs to install by other means"
mkdir -p "$tools"
[ -O "$tools" ] || fail "$tools belongs to another user: remove it, or set NODEWARD_TOOLS"
cd "$tools"
exec 9>.lock
flock 9

if command -v micromamba >/dev/null; then # conda-forge has the latest releases
    conda mqtt sbin/mosquitto mosquitto
    conda postgres bin/postgres postgresql
else
    [ -d mqtt ] || packages+=(mosquitto)
    [ -d postgres ] || packages+=(postgresql)
fi
install_packages
unpack_packages
unpack_slurm 24.11 trixie
conda env bin/kubelet kubernetes-{server,node,client}=$kubernetes etcd
conda helm bin/helm kubernetes-helm
[ ${#skipped[@]} = 0 ] || echo "Not installed, since they come from conda-forge and micromamba is not on the PATH: ${skipped[*]}"
