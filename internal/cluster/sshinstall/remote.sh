# The host's side of an installation. Usage: examine | prepare BUNDLE | install FLAG...
set -eu
umask 022
PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin

has() { command -v "$1" >/dev/null; }

examine() {
	fact() { echo "thole-fact $1=$2"; }
	fact system "$(uname -s)"
	fact machine "$(uname -m)"
	fact hostname "$(uname -n)"
	if [ -d /run/systemd/system ]; then fact systemd yes; fi
	if has apt-get; then fact packages deb; elif has dnf; then fact packages rpm; fi
	if has thole; then fact program yes; fi
	# A config alone is what an installation leaves that was cut off.
	if [ -e /var/lib/thole/state/config.yaml ] && { [ -e /etc/systemd/system/multi-user.target.wants/thole.service ] || [ -e /var/lib/etcd/member ]; }; then fact node yes; fi
}

# The first line of the input is the machine config. printf is part of the shell.
with_config() { printf %s "$config" | base64 -d | "$@" --config /dev/stdin; }

# quietly shows the output of a package manager only if that fails.
quietly() { "$@" </dev/null >log 2>&1 || { tail -n 20 log >&2; false; }; }

install_deb() {
	export DEBIAN_FRONTEND=noninteractive
	set -- apt-get install --yes --no-install-recommends ./release.deb
	# A new host may have no package lists yet.
	"$@" || { apt-get update && "$@"; }
}

prepare() {
	read -r config
	# Programs cannot be run from /tmp on every host.
	work=$(mktemp -d /usr/local/thole-install.XXXXXX)
	trap 'rm -rf "$work"' EXIT
	trap 'exit 1' HUP INT PIPE TERM
	cd "$work"
	tar -xf - --no-same-owner
	if [ -e release.tar.gz ]; then
		mkdir release
		tar -xzf release.tar.gz --no-same-owner --strip-components 1 -C release
	fi

	# A package goes in before the checks, as it brings programs that they look for. It starts nothing.
	if [ -e release.deb ]; then quietly install_deb; fi
	if [ -e release.rpm ]; then quietly dnf install --assumeyes ./release.rpm; fi
	if [ -d release ]; then
		with_config release/bin/thole doctor
		# The program goes last, as a host that has it counts as prepared.
		mv release/bin/thole .
		cp -R --remove-destination release/* /usr/local/
		mv thole /usr/local/bin/
	else
		with_config thole doctor
	fi

	if [ -e bundle.tar ]; then
		mkdir -p "$(dirname "$1")"
		mv bundle.tar "$1"
	fi
}

install() {
	read -r config
	with_config thole install "$@"
}

"$@"
