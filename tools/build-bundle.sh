#!/bin/sh
# Writes a bundle with bin/thole: assembled from the given programs, or pulled
# if there are none.
# Usage: build-bundle.sh OUTPUT KUBERNETES_VERSION [KUBERNETES_FOLDER PROGRAM...]
set -eu

output=$1
version=$2
shift 2

if [ $# = 0 ]; then
	bin/thole bundle build --output "$output" --kubernetes-version "$version" && exit
	echo "The images have no source: micromamba is not on PATH, and the pull above did not succeed." >&2
	echo "Give this machine a way to the registries (HTTPS_PROXY is honoured), or install micromamba to use conda-forge." >&2
	exit 1
fi

"$(dirname "$0")/install-packages.sh" nftables busybox-static
kubernetes=$1
shift
binaries=.cache/binaries
rm -rf $binaries
mkdir -p $binaries
ln -sr "$kubernetes"/bin/kube* "$@" $binaries
exec bin/thole bundle build --output "$output" --kubernetes-version "$version" --from-binaries $binaries
