#!/bin/sh
# Fails if a Go program written against a release's pkg/ would no longer compile.
# Usage: apidiff.sh PROGRAM SOURCES, with apidiff's path and the release's unpacked sources.
set -eu

apidiff=$(realpath "$1")
released=$(mktemp)
trap 'rm -f "$released"' EXIT

packages=$(go -C "$2" list -f '{{if ne .Name "main"}}{{.ImportPath}}{{end}}' ./pkg/... | grep -v /internal/)
status=0
for package in $packages; do
	(cd "$2" && "$apidiff" -w "$released" "$package")
	# apidiff exits 0 whatever it finds.
	breaks=$("$apidiff" -incompatible "$released" "$package")
	if [ -n "$breaks" ]; then
		printf '%s breaks programs written against the last release:\n%s\n' "$package" "$breaks" >&2
		status=1
	fi
done
exit $status
