#!/bin/bash
# Installs what tests/rigs/guest.py boots: QEMU with apt, and Debian's kernel with an initramfs in $NODEWARD_TOOLS/guest.
# Run it as root, after install.sh. It does nothing when all is there.
set -euo pipefail

tools=${NODEWARD_TOOLS:-${TMPDIR:-/tmp}/nodeward-tools}
init=$(realpath "$(dirname "$0")/guest-init.sh")
apt=(apt-get -qq -o DPkg::Lock::Timeout=600 -o APT::Sandbox::User=root)

fail() {
    echo "tests/rigs/install-guest.sh: $*" >&2
    exit 1
}

install_packages() {
    ! type qemu-system-x86_64 depmod cpio mkfs.ext4 >/dev/null 2>&1 || return 0
    echo "Installing QEMU"
    "${apt[@]}" update
    DEBIAN_FRONTEND=noninteractive "${apt[@]}" install -y --no-install-recommends qemu-system-x86 kmod cpio e2fsprogs
}

# It is only unpacked, so that this machine never boots it.
unpack_kernel() {
    [ ! -d kernel ] || return 0
    echo "Unpacking Debian's kernel into $PWD"
    rm -rf kernel.partial ./*.deb
    "${apt[@]}" update
    "${apt[@]}" download "$(apt-cache depends linux-image-amd64 | awk '/Depends: linux-image/ {print $2}')"
    dpkg --extract linux-image-*.deb kernel.partial
    rm linux-image-*.deb
    depmod --basedir kernel.partial "$(ls kernel.partial/lib/modules)"
    mv kernel.partial kernel
}

# It has just enough to mount this machine's files.
make_initramfs() {
    [ ! -e initramfs ] || ! cmp -s "$init" root/init || return 0
    rm -rf root initramfs
    mkdir -p root/{bin,host,modules}
    cp "$tools/deb/bin/busybox" root/bin/
    install -m 755 "$init" root/init
    modprobe --dirname kernel --set-version "$(ls kernel/lib/modules)" --show-depends --all virtio_pci 9pnet_virtio 9p |
        awk '$1 == "insmod" && !seen[$2]++ {print $2}' | while read -r module; do
        cp "$module" root/modules/
        basename "$module" >>root/modules/order
    done
    (cd root && find . | cpio --quiet --create --format newc) >initramfs.partial
    mv initramfs.partial initramfs
}

[ "$(id -u)" = 0 ] || fail "needs root: run it with sudo"
[ "$(uname -m)" = x86_64 ] || fail "needs an x86-64 machine, since the guest runs this machine's programs"
[[ -O $tools && -x $tools/deb/bin/busybox ]] || fail "run tests/rigs/install.sh first"
mkdir -p "$tools/guest"
cd "$tools/guest"
exec 9>.lock
flock 9

install_packages
unpack_kernel
make_initramfs
