#!/bin/sh
# Makes a release file in dist/ of the programs that are built in FOLDER, and
# prints its path. The same programs and commit give the same bytes.
# Usage: package.sh tar.gz|zip|deb|rpm|image.tar VERSION OS_ARCH FOLDER, from the top of the checkout.
set -eu
umask 022

kind=$1
version=${2#v}
platform=$3
from=$4
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
SOURCE_DATE_EPOCH=${SOURCE_DATE_EPOCH:-$(git log -1 --format=%ct 2>/dev/null || date +%s)}
export SOURCE_DATE_EPOCH TZ=UTC LC_ALL=C

case $version in
'' | *[!0-9A-Za-z.+-]*)
	echo "'$version' cannot be a release's version. Outside a git checkout, give one: make VERSION=v1.2.3 ..." >&2
	exit 1
	;;
esac

# package_version sorts as releases do, for dpkg and for rpm: 1.2.0~rc.1, 1.2.0, then
# 1.2.0+3.gabcdef0, which is three commits later. Before the first tag, commits sort
# by their time.
package_version() {
	case $version in
	[0-9]*.*) echo "$version" | sed -E 's/-dirty$/+dirty/; s/-([0-9]+)-(g[0-9a-f]+)/+\1.\2/; s/-/~/; s/-/./g' ;;
	*) echo "0.0.0+$(date -d "@$SOURCE_DATE_EPOCH" +%Y%m%d%H%M%S).$version" | tr - . ;;
	esac
}

package() (
	nfpm=$PWD/.cache/programs/nfpm
	tools/stage.sh "$from" "$work/usr"
	cp packaging/* "$work"
	cd "$work"
	find . -exec touch -d "@$SOURCE_DATE_EPOCH" {} +
	PACKAGE_VERSION=$(package_version) PACKAGE_ARCH=${platform#*_} "$nfpm" package --packager "$kind" --target "$file" >/dev/null
)

archive() (
	name=${file%".$kind"}
	tools/stage.sh "$from" "$work/$name"
	cd "$work"
	find "$name" -exec touch -d "@$SOURCE_DATE_EPOCH" {} +
	case $kind in
	zip) find "$name" | sort | zip -qX "$file" -@ ;;
	tar.gz) tar --sort=name --owner=0 --group=0 --numeric-owner -czf "$file" "$name" ;;
	esac
)

image() {
	tools/stage.sh "$from" "$work/usr"
	bin/thole bundle release "$work/usr/bin/thole" --version "$version" --platform "$(echo "$platform" | tr _ /)" --output "$work/$file"
}

if [ "$kind" = image.tar ]; then
	file=thole_${version}_$platform.$kind
	image
elif [ "$kind" = deb ] || [ "$kind" = rpm ]; then
	file=thole_$(package_version)_${platform#*_}.$kind
	package
else
	file=thole_${version}_$platform.$kind
	archive
fi
mkdir -p dist
mv "$work/$file" dist/
echo "dist/$file"
