#!/bin/sh
# Installs those of the given Debian packages whose programs this machine lacks.
# It looks for the programs, so it leaves alone a runc that came with Docker.
set -eu

has() { command -v "$1" >/dev/null; }

present() {
	case $1 in
	nftables) has nft ;;
	iproute2) has ip ;;
	busybox-static) has busybox && ! ldd "$(command -v busybox)" 2>/dev/null | grep -q '=>' ;;
	libc6-dev) [ -e /usr/include/stdlib.h ] ;;
	qemu-system-x86) has qemu-system-x86_64 ;;
	qemu-user) has qemu-aarch64 ;;
	e2fsprogs) has mkfs.ext4 ;;
	dpkg) has dpkg-deb ;;
	*) has "$1" ;;
	esac
}

missing=
for package; do
	present "$package" || missing="$missing $package"
done
[ -n "$missing" ] || exit 0

if ! has apt-get; then
	echo "This machine lacks:$missing" >&2
	echo "Those are Debian's package names. Install your distribution's equivalents, then run make again." >&2
	exit 1
fi
if [ "$(id -u)" != 0 ]; then
	echo "This machine lacks:$missing" >&2
	echo "Run make as root, or first: sudo apt-get install --no-install-recommends$missing" >&2
	exit 1
fi

echo "installing$missing" >&2
export DEBIAN_FRONTEND=noninteractive
# One broken source must not stop an install that the others can serve.
apt-get update -qq || true
# shellcheck disable=SC2086 # one word for each package
apt-get install -qq -y --no-install-recommends $missing
