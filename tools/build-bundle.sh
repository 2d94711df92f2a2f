#!/bin/sh
# Writes a bundle with bin/thole: assembled from the given programs, or pulled
# if there are none.
# Usage: build-bundle.sh OUTPUT KUBERNETES_VERSION [PROGRAM...]
# A PROGRAM may be a folder, whose bin has programs. BUNDLE_ADDONS names the add-ons to include.
set -eu

output=$1
version=$2
shift 2
addons=
for addon in ${BUNDLE_ADDONS:-}; do addons="$addons --addon $addon"; done
# shellcheck disable=SC2086 # addons has several words
build() { bin/thole bundle build --output "$output" --kubernetes-version "$version" $addons "$@"; }

if [ $# = 0 ]; then
	build && exit
	echo "The images have no source: micromamba is not on PATH, and the pull above did not succeed." >&2
	echo "Give this machine a way to the registries (HTTPS_PROXY is honoured), or install micromamba to use conda-forge." >&2
	exit 1
fi

"$(dirname "$0")/install-packages.sh" nftables
binaries=.cache/binaries
rm -rf $binaries
mkdir -p $binaries
for program in "$@"; do
	if [ -d "$program" ]; then ln -sr "$program"/bin/* $binaries; else ln -sr "$program" $binaries; fi
done
build --from-binaries $binaries
