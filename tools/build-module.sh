#!/bin/sh
# Builds the programs of an upstream release from its Go module into FOLDER/bin. FOLDER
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
for package in k8s.io/component-base/version k8s.io/client-go/pkg/version; do
	flags="$flags -X $package.gitVersion=v$version -X $package.gitMajor=${version%%.*} -X $package.gitMinor=$minor"
done

# quick has flags for the compiler where a program's own speed is of no concern, and more has lines for go.mod.
quick= more=

# Each argument is a package, whose program gets its last element as its name, or NAME=PACKAGE.
case $name in
kubernetes)
	module=k8s.io/kubernetes
	set -- $module/cmd/kube-apiserver $module/cmd/kube-controller-manager $module/cmd/kube-scheduler $module/cmd/kube-proxy $module/cmd/kubelet
	;;
kubernetes-tests)
	module=k8s.io/kubernetes
	images=$module/test/images
	set -- e2e.test=$module/test/e2e github.com/onsi/ginkgo/v2/ginkgo $images/agnhost $images/nonewprivs $images/regression-issue-74839 k8s.io/sample-apiserver
	;;
etcd)
	module=go.etcd.io/etcd/server/v3 flags=
	set -- etcd=$module
	;;
local-path-provisioner)
	module=github.com/rancher/local-path-provisioner flags=" -X main.VERSION=v$version"
	set -- $module
	;;
metallb)
	module=go.universe.tf/metallb flags=
	set -- metallb-controller=$module/controller metallb-speaker=$module/speaker
	;;
metrics-server)
	module=sigs.k8s.io/metrics-server
	set -- $module/cmd/metrics-server
	;;
cluster-api)
	module=sigs.k8s.io/cluster-api flags= quick=-l
	# The module names its API's by a folder, which a dependency cannot do.
	more="require $module/api v$version"
	set -- cluster-api=$module/core $module/cmd/clusterctl
	;;
talos-providers)
	# VERSION is that of the control plane provider.
	module=github.com/siderolabs/cluster-api-control-plane-provider-talos flags= quick=-l
	bootstrap=github.com/siderolabs/cluster-api-bootstrap-provider-talos
	more="require $bootstrap v0.6.12
replace github.com/google/cel-go => github.com/google/cel-go v0.22.0"
	set -- control-plane=$module bootstrap=$bootstrap
	;;
*)
	echo "$release is no release that $0 can build." >&2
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
	echo "$more"
	sed -n "s|^[[:space:]]*\(k8s.io/[^ ]*\) => ./staging/.*|replace \1 => \1 v0.${version#1.}|p" "$upstream"
} >>go.mod

for program in "$@"; do
	case $program in
	*.test=*) build="test -c -vet=off" ;;
	*) build=build ;;
	esac
	# The linker drops debug information, so the compiler need not spend time on it.
	# shellcheck disable=SC2086 # build has several words
	go $build -mod=mod -buildvcs=false -trimpath -gcflags "all=-dwarf=false $quick" -ldflags "-s -w$flags" -o "bin/$(basename "${program%%=*}")" "${program#*=}"
done
# Where the release's other files are, such as CRDs and test data.
ln -s "$(go list -m -f '{{.Dir}}' "$module")" source
[ -z "${bootstrap:-}" ] || ln -s "$(go list -m -f '{{.Dir}}' "$bootstrap")" bootstrap-source
rm -rf "$folder"
mv "$work" "$folder"
