#!/bin/sh
# Fetches a released program into FOLDER/bin: from conda-forge if micromamba is
# on PATH, else from its makers. FOLDER appears only once it is complete.
# Usage: fetch.sh FOLDER, whose last element is NAME-VERSION.
set -eu

mkdir -p "$(dirname "$1")"
cache=$(cd "$(dirname "$1")" && pwd)
release=$(basename "$1")
name=${release%-*}
version=${release##*-}
work=$cache/$release.partial

from_conda() {
	case $name in
	kubernetes) set -- "kubernetes-server==$version" "kubernetes-node==$version" ;;
	kubectl) set -- "kubernetes-client==$version" ;;
	*) set -- "$name==$version" ;;
	esac
	export MAMBA_ROOT_PREFIX="$work/scratch"
	if ! micromamba create --quiet --yes --name fetch --override-channels --channel conda-forge "$@"; then
		echo "conda-forge did not give $name $version. Check the network, or take micromamba off PATH to use the makers' releases." >&2
		exit 1
	fi
	# These programs need nothing else from the environment. Removing it this
	# way also takes it off the list that micromamba keeps in the user's home.
	cp -al "$MAMBA_ROOT_PREFIX/envs/fetch/bin" "$work/bin"
	micromamba env remove --quiet --yes --name fetch >/dev/null
}

download() {
	curl --fail --silent --show-error --location --connect-timeout 20 --output "$2" "$1" && return
	echo "$name $version has no source: micromamba is not on PATH, and $1 cannot be fetched." >&2
	echo "Give this machine a way to that address (HTTPS_PROXY is honoured), or install micromamba to use conda-forge." >&2
	exit 1
}

# download_checked BASE FILE SUMS fetches BASE/FILE as $work/scratch/download. BASE/SUMS
# holds its checksum, alone or in a list.
download_checked() {
	download "$1/$3" "$work/scratch/sums"
	download "$1/$2" "$work/scratch/download"
	want=$(awk -v file="$2" 'NF == 1 || $2 == file { print $1 }' "$work/scratch/sums")
	got=$(sha256sum "$work/scratch/download" | cut -d ' ' -f 1)
	[ "$got" = "$want" ] && return
	echo "$1/$2 has the checksum $got, but $3 gives ${want:-none}. Run make again." >&2
	exit 1
}

from_makers() {
	"$(dirname "$0")/install-packages.sh" curl
	arch=$(go env GOHOSTARCH)
	mkdir -p "$work/bin"
	case $name in
	talosctl)
		download_checked "https://github.com/siderolabs/talos/releases/download/v$version" "talosctl-linux-$arch" sha256sum.txt
		install "$work/scratch/download" "$work/bin/$name"
		;;
	kubectl)
		download_checked "https://dl.k8s.io/release/v$version/bin/linux/$arch" kubectl kubectl.sha256
		install "$work/scratch/download" "$work/bin/$name"
		;;
	golangci-lint)
		download_checked "https://github.com/golangci/golangci-lint/releases/download/v$version" \
			"$release-linux-$arch.tar.gz" "$release-checksums.txt"
		tar -xzf "$work/scratch/download" -C "$work/bin" --strip-components 1 "$release-linux-$arch/$name"
		;;
	*)
		echo "$name comes only from conda-forge. Put micromamba on PATH." >&2
		exit 1
		;;
	esac
}

echo "fetching $name $version" >&2
rm -rf "$work"
mkdir -p "$work/scratch"
trap 'rm -rf "$work"' EXIT
if command -v micromamba >/dev/null; then from_conda; else from_makers; fi
rm -rf "$work/scratch" "${cache:?}/$release"
mv "$work" "$cache/$release"
