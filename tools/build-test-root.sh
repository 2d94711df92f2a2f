#!/bin/sh
# Writes the files that the stand-ins for Kubernetes's test images share: some of Debian's
# packages, unpacked, and busybox for every other command.
# Usage: build-test-root.sh FILE
set -eu

"$(dirname "$0")/install-packages.sh" mmdebstrap
mkdir -p "$(dirname "$1")"
work=$(mktemp -d "$1.XXXXXX")
trap 'rm -rf "$work"' EXIT
root=$work/root
# shellcheck disable=SC2016 # apt expands it
mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | head -n 1)
apt-config dump | grep -i '^Acquire::https\?::Proxy' >"$work/proxy.conf" || true

echo "building $1" >&2
unshare --mount mmdebstrap --quiet --variant=extract --aptopt="$work/proxy.conf" \
	--include=base-files,bash,bind9-dnsutils,busybox-static,curl,iproute2,libc-bin,netcat-openbsd,nginx trixie "$root" ${mirror:+"$mirror"}
rm -rf "${root:?}"/dev/* "$root"/etc/apt "$root"/etc/hostname "$root"/etc/resolv.conf "$root"/usr/share/doc "$root"/usr/share/locale "$root"/usr/share/man \
	"$root"/var/cache "$root"/var/lib/apt

# busybox's sh drops variables with a dash in their names, which tests set.
ln -s bash "$root/usr/bin/sh"
ln -s nc.openbsd "$root/usr/bin/nc"
for applet in $("$root/usr/bin/busybox" --list); do
	[ -e "$root/usr/bin/$applet" ] || [ -L "$root/usr/bin/$applet" ] || ln -s busybox "$root/usr/bin/$applet"
done
chmod 1777 "$root/tmp"
tar -C "$root" -cf "$1" .
