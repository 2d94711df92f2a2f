//go:build linux

package doctor

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/tholepin/thole/internal/host/command"
	"github.com/tholepin/thole/internal/hostspec"
	"github.com/tholepin/thole/internal/paths"
)

// lookUpTimeout bounds the wait for a directory service that is down.
const lookUpTimeout = 3 * time.Second

// users is what concerns the numbers that a control plane runs as.
type users struct {
	// sharedWith names the accounts that can act as one of them.
	sharedWith []string
	// legacy is true if the node still runs as the users of Thole's first release.
	legacy bool
}

func readUsers(ctx context.Context) users {
	var (
		found users
		data  unix.Stat_t
	)
	found.legacy = unix.Stat(paths.EtcdData, &data) == nil && int(data.Uid) == hostspec.LegacyUsers.Etcd
	// Unlike /etc/passwd, getent also knows the accounts of a directory service. Groups need no
	// check, because the files give theirs no access.
	ctx, cancel := context.WithTimeout(ctx, lookUpTimeout)
	defer cancel()
	var accounts []string
	for _, uid := range hostspec.CurrentUsers.All() {
		if account, err := command.RunContext(ctx, "getent", "passwd", strconv.Itoa(uid)); err == nil {
			accounts = append(accounts, account)
		}
	}
	subordinate, _ := os.ReadFile("/etc/subuid") // Many hosts have none.
	found.sharedWith = sharers(accounts, string(subordinate))
	return found
}

// sharers returns the names in lines of /etc/passwd, and those in /etc/subuid whose range has one of
// the control plane's users.
func sharers(accounts []string, subordinate string) []string {
	var names []string
	for _, account := range accounts {
		name, _, _ := strings.Cut(account, ":")
		names = append(names, name)
	}
	for line := range strings.Lines(subordinate) {
		var first, count int
		name, span, _ := strings.Cut(line, ":")
		if _, err := fmt.Sscanf(span, "%d:%d", &first, &count); err == nil && !strings.HasPrefix(name, "#") &&
			slices.ContainsFunc(hostspec.CurrentUsers.All(), func(uid int) bool { return first <= uid && uid < first+count }) {
			names = append(names, name+" (in /etc/subuid)")
		}
	}
	return names
}

func (s Subject) checkUsers(host facts) Findings {
	var found Findings
	severity, needed := s.severityFor(controlPlane)
	if all := hostspec.CurrentUsers.All(); needed && len(host.users.sharedWith) > 0 {
		found = append(found, Finding{
			ID: "users-shared", Severity: severity, Remedy: "give that account other numbers",
			Message: fmt.Sprintf("a control plane runs as users %d to %d, so %s could read its keys", slices.Min(all), slices.Max(all), strings.Join(host.users.sharedWith, ", ")),
		})
	}
	if needed && host.configured && host.users.legacy {
		found = append(found, Finding{
			ID: "users-legacy", Severity: Warning, Message: "the control plane still runs as users that the kubelet may also give to a pod with a user namespace",
			Remedy: "run 'talosctl reboot' on one control plane at a time",
		})
	}
	return found
}
