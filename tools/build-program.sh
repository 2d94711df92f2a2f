#!/bin/sh
# Builds one of the programs that tools/go.mod pins.
# Usage: build-program.sh OUTPUT, whose last element names the program.
set -eu

tools=$(dirname "$0")
mkdir -p "$(dirname "$1")"
output=$(cd "$(dirname "$1")" && pwd)/$(basename "$1")
name=$(basename "$output")
containerd=github.com/containerd/containerd/v2
cni=github.com/containernetworking/plugins

# stamp VARIABLE MODULE prints the linker flag that makes a program report the
# version it was built from. etcd and CoreDNS have theirs in their source.
stamp() {
	version=$(go -C "$tools" list -m -f '{{.Version}}' "$2")
	echo "-X $1=$version"
}

tags=
flags=
case $name in
containerd | containerd-shim-runc-v2)
	package=$containerd/cmd/$name
	flags=$(stamp $containerd/version.Version $containerd)
	tags=no_btrfs,no_devmapper,no_zfs,no_tracing,urfave_cli_no_docs
	# There is a shim for every pod, and it speaks only ttrpc.
	[ "$name" = containerd ] || tags=no_grpc
	;;
bridge | loopback | host-local | portmap)
	case $name in
	host-local) package=$cni/plugins/ipam/$name ;;
	portmap) package=$cni/plugins/meta/$name ;;
	*) package=$cni/plugins/main/$name ;;
	esac
	flags=$(stamp $cni/pkg/utils/buildversion.BuildVersion $cni)
	;;
*) package=./$name ;;
esac

echo "building $1" >&2
CGO_ENABLED=0 go -C "$tools" build -tags "$tags" -ldflags "-s -w $flags" -o "$output" "$package"
