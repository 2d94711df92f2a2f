#!/bin/sh
# Puts the programs that are built in FOLDER below PREFIX, with their licences,
# the manual and the shell completions. Every kind of release is made of this.
# Usage: stage.sh FOLDER PREFIX, from the top of the checkout, once bin/thole is built.
set -eu
umask 022

from=$1
prefix=$2
doc=$prefix/share/doc/thole
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# put MODE FILE TARGET renames into place, since a node may be running the old file.
put() {
	install -D -m "$1" "$2" "$3.new"
	mv -f "$3.new" "$3"
}

programs=$(find "$from" -type f \( -name thole -o -name thole.exe -o -path '*/libexec/thole/*' \) | sort)
# shellcheck disable=SC2086 # one word for each program
.cache/programs/licenses $programs >"$work/licenses"

for program in $programs; do
	case $program in
	*/libexec/thole/*) put 755 "$program" "$prefix/libexec/thole/${program##*/}" ;;
	*) put 755 "$program" "$prefix/bin/${program##*/}" ;;
	esac
done
put 644 "$work/licenses" "$doc/THIRD_PARTY_LICENSES"
for page in LICENSE README.md CONTRIBUTING.md docs/*.md; do
	put 644 "$page" "$doc/$page"
done

# A script only asks the program what to offer, so it is the same on every platform.
completion() {
	bin/thole completion "$1" >"$work/$1"
	put 644 "$work/$1" "$prefix/share/$2"
}
if [ -e "$from/thole.exe" ]; then
	completion powershell powershell/thole.ps1
else
	completion bash bash-completion/completions/thole
	completion zsh zsh/site-functions/_thole
	completion fish fish/vendor_completions.d/thole.fish
fi
