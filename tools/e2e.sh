#!/bin/sh
# Runs the tests that exist only under the build tag e2e. The unit tests beside
# them would otherwise run a second time.
# Usage: e2e.sh PACKAGE...
set -eu

if [ "$(id -u)" != 0 ]; then
	echo "The end-to-end tests make namespaces and cgroups. Run them as root, or run 'make lint unit'." >&2
	exit 1
fi

# shellcheck disable=SC2016 # a Go template
format='{{range $f := .TestGoFiles}}{{$.Dir}}/{{$f}}
{{end}}{{range $f := .XTestGoFiles}}{{$.Dir}}/{{$f}}
{{end}}'
all=$(go list -tags e2e -f "$format" "$@")
unit=$(go list -f "$format" "$@")
files=$(echo "$all" | grep -vxF -e "$unit" || true)
if [ -z "$files" ]; then
	echo "No test in $* has the build tag e2e." >&2
	exit 1
fi

IFS='
'
# shellcheck disable=SC2086 # one word for each line
tests=$(sed -nE 's/^func ((Test|Example|Fuzz)[[:alnum:]_]*)\(.*/\1/p' $files | paste -sd '|')
# shellcheck disable=SC2086
packages=$(dirname $files | sort -u)
# shellcheck disable=SC2086
exec go test -tags e2e -count=1 -p 1 -timeout 25m -vet=off -run "^($tests)\$" $packages
