#!/bin/bash
# systemd.sh NAME PYTHON SITE_PACKAGES REPOSITORY TOOLS: boots a real systemd as PID 1 of private namespaces, over a
# read-only view of this machine, with no unit but journald. It ends when standard input closes, however pytest ends.
set -eu
name=$1 python=$2 site_packages=$3 repository=$4 tools=$5

if [ $$ != 1 ]; then
    cgroup=$(findmnt -nfo TARGET -t cgroup2)$(sed -n 's/^0:://p' /proc/self/cgroup)/$name
    mkdir "$cgroup"
    (
        echo 0 >"$cgroup/cgroup.procs"
        exec unshare --pid --mount --net --uts --ipc --cgroup --fork --kill-child --mount-proc bash "$0" "$@" </dev/null
    ) &
    cat >/dev/null
    kill -KILL $! || true
    for _ in {1..100}; do # a cgroup stays busy for a moment after its last process has gone
        find "$cgroup" -depth -type d -exec rmdir {} + 2>/dev/null && break
        sleep 0.1
    done
    exit
fi

# replace FOLDER: put /run/new, which the caller has filled, in the place of FOLDER.
new() { mkdir -p /run/new && mount -t tmpfs -o "mode=${1:-755}" tmpfs /run/new; }
replace() { mount --move /run/new "$1"; }
lend() { mkdir -p "/run/new/$2" && mount --bind -o ro "$1" "/run/new/$2"; }

mount -t tmpfs -o mode=755 tmpfs /run

# This checkout, where the units expect an install. In a home folder or in /tmp, their hardening would hide it.
new
lend "$(dirname "$(dirname "$python")")" nodeward/python
lend "$site_packages" nodeward/site-packages
lend "$repository" nodeward/source
lend "$tools" tools
mkdir /run/new/nodeward/bin
for program in agent controller; do
    install -m 755 /dev/stdin "/run/new/nodeward/bin/nodeward-$program" <<SCRIPT
#!/bin/sh
export LD_LIBRARY_PATH=/opt/nodeward/python/lib PYTHONHOME=/opt/nodeward/python
export PYTHONPATH=/opt/nodeward/source/$program:/opt/nodeward/source/common:/opt/nodeward/site-packages
exec /opt/nodeward/python/bin/$(basename "$python") -m nodeward_$program "\$@"
SCRIPT
done
install -m 755 /dev/stdin /run/new/nodeward/bin/python <<SCRIPT
#!/bin/sh
export LD_LIBRARY_PATH=/opt/nodeward/python/lib PYTHONHOME=/opt/nodeward/python PYTHONPATH=/opt/nodeward/site-packages
exec /opt/nodeward/python/bin/$(basename "$python") "\$@"
SCRIPT
replace /opt

new
cp -a /etc/. /run/new
rm -rf /run/new/{systemd,nodeward,slurm,containerd}
replace /etc
units=/etc/systemd/system
mkdir -p $units
for target in sysinit basic multi-user shutdown sockets network-online; do
    printf '[Unit]\nDefaultDependencies=no\n' >$units/$target.target
done
echo Wants=systemd-journald.service >>$units/multi-user.target
cp /lib/systemd/system/systemd-journald{.service,.socket,-dev-log.socket} $units
# With a private /dev, journald cannot write to the kernel log even once a test has made a /dev/kmsg.
sed -i 's/ systemd-journald-audit.socket//; /^OOMScoreAdjust/d; /^LimitNOFILE/d; s/^\[Service\]/&\nPrivateDevices=yes/' \
    $units/systemd-journald.service
printf '[Journal]\nStorage=volatile\nReadKMsg=no\nAudit=no\n' >/etc/systemd/journald.conf

new
cp -a /dev/{null,zero,full,random,urandom,tty} /run/new
mkdir /run/new/{pts,shm}
replace /dev
mount -t devpts -o newinstance,ptmxmode=0666 devpts /dev/pts
ln -s pts/ptmx /dev/ptmx # PrivateDevices= needs it

for folder in /var/log /var/lib /var/spool; do mount -t tmpfs -o mode=755 tmpfs $folder; done
for folder in /tmp /var/tmp; do mount -t tmpfs -o mode=1777 tmpfs $folder; done
umount --recursive /sys/fs/cgroup
mount -t sysfs -o ro sysfs /sys 2>/dev/null || mount -o remount,bind,ro /sys
mount -t cgroup2 cgroup2 /sys/fs/cgroup
mount --bind -o ro /proc/sys /proc/sys
cd /
mount -o remount,bind,ro /
mount --make-rshared /
ip link set lo up
ip address add 127.0.0.2/8 dev lo # with 127.0.0.1 alone, getaddrinfo holds that there is no IPv4, and Slurm fails

echo ready
exec setpriv --bounding-set -sys_boot,-sys_time,-sys_module,-sys_rawio \
    env -i container=other SYSTEMD_UNIT_PATH=$units:/run/systemd/transient SYSTEMD_GENERATOR_PATH=/nonexistent \
    /lib/systemd/systemd --system --unit=multi-user.target --log-target=journal >/dev/null 2>&1
