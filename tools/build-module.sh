#!/bin/sh
# Builds a release of Kubernetes or etcd from its Go module into FOLDER/bin. FOLDER
# appears only once it is complete. Go checks every module against its checksum database.
# Usage: build-module.sh FOLDER, whose last element is NAME-VERSION.
set -eu

mkdir -p "$(dirname "$1")"
folder=$(cd "$(dirname "$1")" && pwd)/$(basename "$1")
release=$(basename "$folder")
name=${release%-*}
version=${release##*-}
minor=$(echo "$version" | cut -d . -f 2)

flags=
case $name in
kubernetes)
	module=k8s.io/kubernetes
	output=bin/
	set -- $module/cmd/kube-apiserver $module/cmd/kube-controller-manager $module/cmd/kube-scheduler $module/cmd/kube-proxy $module/cmd/kubelet
	for package in k8s.io/component-base/version k8s.io/client-go/pkg/version; do
		flags="$flags -X $package.gitVersion=v$version -X $package.gitMajor=1 -X $package.gitMinor=$minor"
	done
	;;
etcd)
	module=go.etcd.io/etcd/server/v3
	output=bin/etcd
	set -- $module
	;;
*)
	echo "$release is neither kubernetes-VERSION nor etcd-VERSION." >&2
	exit 1
	;;
esac

echo "building $name $version" >&2
work=$folder.partial
rm -rf "$work"
mkdir -p "$work"
trap 'rm -rf "$work"' EXIT
cd "$work"
export GOWORK=off CGO_ENABLED=0
echo "module $name" >go.mod
upstream=$(go list -m -f '{{.GoMod}}' "$module@v$version")
# The go and godebug lines give the programs the runtime settings of the official builds.
# Kubernetes finds its k8s.io modules in its own tree, which a dependency cannot do, so
# they are taken from their releases.
{
	grep -E '^(go|godebug) ' "$upstream"
	echo "require $module v$version"
	sed -n "s|^[[:space:]]*\(k8s.io/[^ ]*\) => ./staging/.*|replace \1 => \1 v0.${version#1.}|p" "$upstream"
} >>go.mod

# The linker drops debug information, so the compiler need not spend time on it.
go build -mod=mod -buildvcs=false -trimpath -gcflags all=-dwarf=false -ldflags "-s -w$flags" -o $output "$@"
rm -rf "$folder"
mv "$work" "$folder"
