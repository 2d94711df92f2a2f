#!/bin/sh
# Builds a Debian system that the tests in test/vm boot, from this machine's own
# Debian mirror: FOLDER/root.img, vmlinuz and initrd.img. FOLDER appears only once
# it is complete.
# Usage: build-vm-image.sh FOLDER, whose last element is bookworm or trixie.
set -eu

top=$(dirname "$0")/..
# shellcheck disable=SC1091 # the host's
. /etc/os-release
if [ "$ID $(uname -m) $(id -u)" != "debian x86_64 0" ]; then
	echo "The VM's image is made from this machine's Debian mirror. Run this as root on Debian for amd64." >&2
	exit 1
fi
"$top/tools/install-packages.sh" mmdebstrap e2fsprogs

# Between them, the systems have each firewall and each OCI runtime.
suite=$(basename "$1")
case $suite in
bookworm) runtime=runc extra="ufw, wireguard-tools, openssh-server, sudo" ;;
trixie) runtime=crun extra=firewalld ;;
esac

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
depends=$(sed -n "s/runc | crun/$runtime/; s/^ *deb: {depends: \[\(.*\)\]}/\1/p" "$top/packaging/nfpm.yaml")
packages="$packages, iproute2, procps, $extra, $depends"
# Without package lists this is empty, and mmdebstrap takes Debian's default mirror.
# shellcheck disable=SC2016 # apt expands it
mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | head -n 1)
apt-config dump | grep -i '^Acquire::https\?::Proxy' >"$work/proxy.conf" || true

echo "building $1" >&2
unshare --mount mmdebstrap --quiet --variant=apt --include="$packages" --aptopt="$work/proxy.conf" --dpkgopt=force-unsafe-io \
	--essential-hook="sync-in $work/files /" "$suite" "$root" ${mirror:+"$mirror"}

# Nothing of this machine stays, and no timer changes files behind a test's back.
rm -rf "$root"/etc/apt/sources.list* "$root/etc/apt/apt.conf.d/99mmdebstrap" "$root/etc/hostname"
: >"$root/etc/resolv.conf"
printf '127.0.0.1 localhost\n::1 localhost\n' >"$root/etc/hosts"
tr -d - </proc/sys/kernel/random/uuid >"$root/etc/machine-id"
mkdir -p "$root/mnt/share"
# Newer versions of systemctl warn that the root has no /proc.
export SYSTEMD_LOG_LEVEL=err
chroot "$root" systemctl --quiet enable test-guest.service systemd-networkd.service
chroot "$root" systemctl --quiet mask timers.target getty.target e2scrub_reap.service

mv "$root"/boot/vmlinuz-* "$work/vmlinuz"
mv "$root"/boot/initrd.img-* "$work/initrd.img"
mkfs.ext4 -q -E lazy_itable_init=0 -d "$root" "$work/root.img" 24G >/dev/null
rm -rf --one-file-system "$root" "$work/files" "$work/proxy.conf" "$1"
mv "$work" "$1"
