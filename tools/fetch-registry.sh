#!/bin/sh
# Provides the registry server that the tests pull from. Debian's package is
# unpacked and not installed, which would start a registry on this machine.
# Usage: fetch-registry.sh FILE
set -eu

mkdir -p "$(dirname "$1")"
if program=$(command -v docker-registry || command -v registry); then
	exec install "$program" "$1"
fi
if ! command -v apt-get >/dev/null; then
	echo "The tests need CNCF Distribution's registry server on PATH, as docker-registry or registry." >&2
	exit 1
fi

echo "fetching docker-registry" >&2
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
(
	cd "$work"
	download() { apt-get -qq -o APT::Sandbox::User=root download docker-registry; }
	# The package lists may be missing or old.
	download 2>/dev/null || { apt-get update -qq || true; download; }
	dpkg-deb --extract docker-registry_*.deb .
)
install "$work/usr/bin/docker-registry" "$1"
