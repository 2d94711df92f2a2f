#!/bin/sh
# After an upgrade, restarts the agent if it runs. Its unit stops only the agent
# itself, so pods stay.
set -eu

unit=/etc/systemd/system/thole.service

# dpkg gives "configure" and the version that it replaced, if any. rpm gives the
# number of versions that are now installed.
case $1:${2:-} in
configure:?* | [2-9]:*) ;;
*) exit 0 ;;
esac

[ -z "${DPKG_ROOT:-}" ] && [ -d /run/systemd/system ] || exit 0
grep -Eqs '^ExecStart="?/usr/bin/thole[" ]' $unit || exit 0

# A node that does not come up must not block the host's other upgrades.
systemctl try-restart thole.service ||
	echo "The Thole agent did not restart; see 'journalctl -u thole'. Its pods are still running." >&2
