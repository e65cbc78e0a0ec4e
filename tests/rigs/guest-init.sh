#!/bin/busybox sh
# The guest's first process. The kernel's command line sets WORK and KERNEL.
set -e
for module in $(busybox cat /modules/order); do busybox insmod "/modules/$module"; done

options=trans=virtio,version=9p2000.L,msize=524288
busybox mount -t 9p -o $options,cache=loose,ro host /host
busybox mount -t 9p -o $options work "/host$WORK"
busybox mount -t proc proc /host/proc
busybox mount -t sysfs sys /host/sys
busybox mount -t devtmpfs dev /host/dev
busybox mount -t tmpfs run /host/run
busybox hostname guest
busybox ip link set lo up

# The second serial port takes one command a line. It answers with the exit status, and leaves the output in a file.
exec 3<>/host/dev/ttyS1
busybox stty raw -echo <&3
export PATH=/usr/sbin:/usr/bin MODPROBE_OPTIONS="--dirname $KERNEL"
set +e
echo booted >&3
while read -r command <&3; do
    /bin/busybox chroot /host /bin/sh -ec "cd $WORK; exec >output 2>&1; $command" 3>&-
    echo $? >&3
done
