#!/bin/sh
# Writes the files of the Cluster API provider, under the names that clusterctl looks for.
# Usage: package-provider.sh VERSION [FOLDER], from the top of the checkout.
set -eu

to=${2:-dist}
mkdir -p "$to"
bin/thole capi components --image "ghcr.io/tholepin/thole:$(echo "${1#v}" | tr + _)" >"$to/infrastructure-components.yaml"
cp packaging/cluster-template.yaml "$to"

# To upgrade a provider, clusterctl looks for the installed release's series in the new one's list.
{
	printf 'apiVersion: clusterctl.cluster.x-k8s.io/v1alpha3\nkind: Metadata\nreleaseSeries:\n'
	{
		echo 0.0
		echo "$1"
		git tag --list 'v*' 2>/dev/null || true
	} | sed -nE 's/^v?([0-9]+)\.([0-9]+)(\..*)?$/  - {major: \1, minor: \2, contract: v1beta2}/p' | sort -uV
} >"$to/metadata.yaml"
