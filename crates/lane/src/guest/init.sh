#!/busybox sh
# The first process of a virtual machine. It runs one phase, reports on ttyS1 and powers off.
set -e
/busybox mkdir -p /bin /dev /sys /proc /guest
/busybox --install -s /bin
mount -t devtmpfs dev /dev
exec >/dev/console 2>&1
mount -t sysfs sys /sys
for module in /modules/*; do insmod "$module" || true; done
given=/sys/firmware/qemu_fw_cfg/by_name/opt

share() {
    mkdir -p "/guest$2"
    cache=loose
    [ "$3" = ro ] || cache=mmap
    mount -t 9p -o "$3,nosuid,nodev,trans=virtio,version=9p2000.L,msize=512000,cache=$cache" "$1" "/guest$2"
}

mount -t tmpfs -o mode=755 guest /guest
mkdir -p /guest/dev /guest/proc /guest/etc /dev/shm
mkdir -m 1777 /guest/tmp
chmod 1777 /dev/shm
mount --bind /dev /guest/dev
mount -t proc proc /guest/proc
ln -s /proc/self/fd /dev/fd
ln -s fd/0 /dev/stdin && ln -s fd/1 /dev/stdout && ln -s fd/2 /dev/stderr
. $given/setup/raw
cat $given/script/raw >/guest/phase

ip link set lo up
if [ -e /sys/class/net/eth0 ]; then
    # The fixed addresses of QEMU's user-mode network.
    ip link set eth0 up
    ip address add 10.0.2.15/24 dev eth0
    ip route add default via 10.0.2.2
    echo "nameserver 10.0.2.3" >/guest/etc/resolv.conf
fi

finish() {
    echo "$1" >/dev/ttyS1
    sync
    reboot -f
}

stty -F /dev/ttyS2 raw
mkfifo -m 666 /log
cat /log >/dev/ttyS2 &
copier=$!
(sleep "$seconds" && finish timeout) &
code=0
env -i chroot /guest /usr/bin/setpriv --reuid "$user" --regid "$user" --clear-groups --no-new-privs /bin/sh /phase >/log 2>&1 || code=$?
chroot /guest /usr/bin/setpriv --reuid "$user" /bin/sh -c 'kill -s KILL -- -1' || true
wait $copier
finish $code
