#!/bin/sh
# Makes a release file in dist/ of the programs that are built in FOLDER, and
# prints its path. The same programs and commit give the same bytes.
# Usage: package.sh tar.gz|zip|deb VERSION OS_ARCH FOLDER, from the top of the checkout.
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

# debian_version sorts as releases do: 1.2.0~rc.1, 1.2.0, then 1.2.0+3.gabcdef0,
# which is three commits later. Before the first tag, commits sort by their time.
debian_version() {
	case $version in
	[0-9]*.*) echo "$version" | sed -E 's/-dirty$/+dirty/; s/-([0-9]+)-(g[0-9a-f]+)/+\1.\2/; s/-/~/; s/-/./g' ;;
	*) echo "0.0.0+$(date -d "@$SOURCE_DATE_EPOCH" +%Y%m%d%H%M%S).$version" | tr - . ;;
	esac
}

debian_package() {
	root=$work/root
	tools/stage.sh "$from" "$root/usr"
	# Debian has its own places for these.
	mv "$root/usr/share/zsh/site-functions" "$root/usr/share/zsh/vendor-completions"
	cp LICENSE "$root/usr/share/doc/thole/copyright"
	install -D -m 755 -t "$root/DEBIAN" packaging/debian/postinst packaging/debian/prerm
	{
		cat packaging/debian/control
		echo "Version: $(debian_version)"
		echo "Architecture: ${platform#*_}"
		echo "Installed-Size: $(du -sk --apparent-size "$root/usr" | cut -f1)"
	} >"$root/DEBIAN/control"
	(cd "$root" && find usr -type f | sort | xargs md5sum >DEBIAN/md5sums)
	dpkg-deb --root-owner-group -Zzstd -z6 --build "$root" "$work/$file" >/dev/null
}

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

if [ "$kind" = deb ]; then
	file=thole_$(debian_version)_${platform#*_}.deb
	debian_package
else
	file=thole_${version}_$platform.$kind
	archive
fi
mkdir -p dist
mv "$work/$file" dist/
echo "dist/$file"
