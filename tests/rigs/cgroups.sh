# Sourced. Gives a process tree a cgroup subtree of its own, in each cgroup v1 hierarchy.

v1_hierarchies() { grep -v '^0::' /proc/self/cgroup || true; }

# child_cgroups NAME: the paths of a child of our present cgroups. Being a child, it stays under their limits.
child_cgroups() {
    local controllers path
    v1_hierarchies | while IFS=: read -r _ controllers path; do
        echo "/sys/fs/cgroup/${controllers#name=}${path%/}/$1"
    done
}

join_child_cgroups() {
    local cgroup setting
    for cgroup in $(child_cgroups "$1"); do
        mkdir -p "$cgroup"
        for setting in cpuset.cpus cpuset.mems; do # a new cpuset is empty, and admits no process
            [ ! -e "$cgroup/$setting" ] || cat "$cgroup/../$setting" >"$cgroup/$setting"
        done
        echo 0 >"$cgroup/cgroup.procs"
    done
}

remove_child_cgroups() {
    local cgroup
    for cgroup in $(child_cgroups "$1"); do
        [ ! -d "$cgroup" ] || find "$cgroup" -depth -type d -exec rmdir {} + || return
    done
}

# In new mount and cgroup namespaces: make /sys/fs/cgroup show our own subtree alone.
mount_own_cgroups() {
    local controllers
    umount --recursive /sys/fs/cgroup
    mount -t tmpfs -o mode=755 tmpfs /sys/fs/cgroup
    v1_hierarchies | while IFS=: read -r _ controllers _; do
        mkdir "/sys/fs/cgroup/${controllers#name=}"
        mount -t cgroup -o "${controllers/#name=/none,name=}" cgroup "/sys/fs/cgroup/${controllers#name=}"
    done
}
