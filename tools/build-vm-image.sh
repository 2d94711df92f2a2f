#!/bin/sh
# Builds the Debian system that the tests in test/vm boot, from this machine's
# own apt sources: FOLDER/root.img, vmlinuz and initrd.img. FOLDER appears only
# once it is complete.
# Usage: build-vm-image.sh FOLDER
set -eu

top=$(dirname "$0")/..
# shellcheck disable=SC1091 # the host's
. /etc/os-release
if [ "$ID $(uname -m) $(id -u)" != "debian x86_64 0" ]; then
	echo "The VM's image is made from this machine's apt sources. Run this as root on Debian for amd64." >&2
	exit 1
fi
"$top/tools/install-packages.sh" mmdebstrap e2fsprogs

work=$1.partial
root=$work/root
rm -rf --one-file-system "$work"
mkdir -p "$work/files"

put() {
	mkdir -p "$work/files$(dirname "$1")"
	cat >"$work/files$1"
}
# A small initramfs boots seconds sooner under emulation.
echo MODULES=list | put /etc/initramfs-tools/conf.d/small
printf '%s\n' virtio_pci virtio_blk ext4 | put /usr/share/initramfs-tools/modules.d/virtio
put /etc/fstab <<END
/dev/vda / ext4 defaults 0 0
/dev/vdb /mnt/share ext4 ro 0 0
END
put /etc/systemd/system/test-guest.service <<END
[Unit]
Description=Commands from the test
RequiresMountsFor=/mnt/share
Requires=dev-virtio\\x2dports-test.device
After=dev-virtio\\x2dports-test.device

[Service]
ExecStart=/mnt/share/guest /dev/virtio-ports/test
Environment=HOME=/root
TasksMax=infinity

[Install]
WantedBy=multi-user.target
END

packages="systemd, systemd-sysv, udev, dbus, linux-image-cloud-amd64, initramfs-tools, zstd"
packages="$packages, iproute2, procps, ufw, firewalld, wireguard-tools, $(sed -n 's/^Depends: //p' "$top/packaging/debian/control")"
apt-config dump | grep -i '^Acquire::https\?::Proxy' >"$work/proxy.conf" || true

echo "building $1" >&2
# shellcheck disable=SC2046 # one word for each file
unshare --mount mmdebstrap --quiet --variant=apt --include="$packages" --aptopt="$work/proxy.conf" --dpkgopt=force-unsafe-io \
	--essential-hook="sync-in $work/files /" "$VERSION_CODENAME" "$root" \
	$(find /etc/apt/sources.list /etc/apt/sources.list.d -size +0 \( -name '*.list' -o -name '*.sources' \) 2>/dev/null)

# Nothing of this machine stays, and no timer changes files behind a test's back.
rm -rf "$root"/etc/apt/sources.list* "$root/etc/apt/apt.conf.d/99mmdebstrap" "$root/etc/hostname"
: >"$root/etc/resolv.conf"
printf '127.0.0.1 localhost\n::1 localhost\n' >"$root/etc/hosts"
tr -d - </proc/sys/kernel/random/uuid >"$root/etc/machine-id"
mkdir -p "$root/mnt/share"
chroot "$root" systemctl --quiet enable test-guest.service systemd-networkd.service
chroot "$root" systemctl --quiet disable firewalld.service
chroot "$root" systemctl --quiet mask timers.target getty.target e2scrub_reap.service

mv "$root"/boot/vmlinuz-* "$work/vmlinuz"
mv "$root"/boot/initrd.img-* "$work/initrd.img"
mkfs.ext4 -q -E lazy_itable_init=0 -d "$root" "$work/root.img" 24G >/dev/null
rm -rf --one-file-system "$root" "$work/files" "$work/proxy.conf" "$1"
mv "$work" "$1"
