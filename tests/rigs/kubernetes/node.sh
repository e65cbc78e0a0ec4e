#!/bin/bash
# node.sh NAME ADDRESS: makes and holds the mount, UTS and cgroup namespaces of one node's kubelet and containerd.
set -eu
. "$(dirname "$0")/../cgroups.sh"
name=$1 address=$2

if [ "${3:-}" != inside ]; then
    join_child_cgroups "$name"
    exec unshare --mount --uts --cgroup bash "$0" "$name" "$address" inside
fi

echo "$name" >/proc/sys/kernel/hostname
mount_own_cgroups
ip address add "$address/32" dev lo

for folder in /run /var/log /var/lib; do # both daemons have paths here built in
    mount -t tmpfs tmpfs $folder
done
mount --make-rshared / # the kubelet wants it; unshare has already cut these mounts off from the host's

# The kubelet writes these machine-wide settings when it starts. It gets plain files instead.
for setting in vm/{overcommit_memory,panic_on_oom} kernel/{panic,panic_on_oops,keys/root_maxkeys,keys/root_maxbytes}; do
    copy=/run/${setting//\//.}
    cat "/proc/sys/$setting" >"$copy"
    mount --bind "$copy" "/proc/sys/$setting"
done

echo ready
exec sleep infinity
