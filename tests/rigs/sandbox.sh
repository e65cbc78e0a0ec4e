#!/bin/bash
# sandbox.sh FOLDER: holds a set of namespaces open until its standard input closes, then removes every trace of them.
# The other end of that pipe is pytest's, so this happens however pytest ends.
set -eu
. "$(dirname "$0")/cgroups.sh"

if [ $$ = 1 ]; then
    mount_own_cgroups
    ip link set lo up
    ip address add 127.0.0.2/8 dev lo # with 127.0.0.1 alone, getaddrinfo holds that there is no IPv4, and Slurm fails
    echo ready
    cat >/dev/null # meanwhile bash reaps orphans
    exit           # the end of PID 1 is the end of every daemon, container and job, and so of every mount
fi

folder=$1
name=$(basename "$folder")
(
    join_child_cgroups "$name"
    exec unshare --net --pid --mount --ipc --cgroup --fork --kill-child --mount-proc bash "$0"
) || true
for _ in {1..50}; do # a cgroup stays busy for a moment after its last process has gone
    remove_child_cgroups "$name" 2>/dev/null && break
    sleep 0.1
done
[ -n "${NODEWARD_KEEP_SANDBOX:-}" ] || rm -rf "$folder"
