#!/bin/sh
# Provides the static busybox of assembled images. That of Debian 12 (1.35.0) is built without
# timeouts, and crashes on "wget -T 1 http://127.0.0.1:1", so there Debian 13's is unpacked.
# Usage: fetch-busybox.sh FILE
set -eu

"$(dirname "$0")/install-packages.sh" busybox-static
mkdir -p "$(dirname "$1")"
if busybox wget --help 2>&1 | grep -q -e '-T SEC'; then
	exec install "$(command -v busybox)" "$1"
fi

echo "fetching busybox" >&2
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir -p "$work/lists/partial"
# shellcheck disable=SC2016 # apt expands it
mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | head -n 1)
echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] ${mirror:-http://deb.debian.org/debian} trixie main" >"$work/sources.list"
# With lists of its own, apt changes nothing on this machine.
apt() {
	apt-get -qq -o Dir::Etc::SourceList="$work/sources.list" -o Dir::Etc::SourceParts=- -o Dir::State::Lists="$work/lists" \
		-o Dir::Cache="$work" -o Acquire::Languages=none -o APT::Sandbox::User=root "$@"
}
(cd "$work" && apt update && apt download busybox-static && dpkg-deb --extract busybox-static_*.deb .)
install "$work/usr/bin/busybox" "$1"
