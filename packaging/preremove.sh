#!/bin/sh
# Refuses to take the program away from a node or from local clusters, whose
# processes would keep running with nothing left to stop them.
set -eu

root=${DPKG_ROOT:-}

# An upgrade goes ahead. For a removal dpkg gives "remove", and rpm gives 0, the
# number of versions that will be left.
[ "$1" = remove ] || [ "$1" = 0 ] || exit 0

if grep -Eqs '^ExecStart="?/usr/bin/thole[" ]' "$root/etc/systemd/system/thole.service"; then
	echo "This host is a Thole node. Run 'thole uninstall' first, then remove the package." >&2
	exit 1
fi

status=0
for record in "$root"/var/lib/thole-clusters/*/cluster.json; do
	grep -qsF '"/usr/bin/thole"' "$record" || continue
	name=$(basename "$(dirname "$record")")
	echo "The local cluster $name uses this package. Run 'thole cluster destroy $name' first." >&2
	status=1
done
exit $status
