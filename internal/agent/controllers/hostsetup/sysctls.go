package hostsetup

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/tholepin/thole/internal/host/ledger"
	"github.com/tholepin/thole/internal/resources"
)

// sysctls puts back the sysctls that something else changes, as "sysctl --system" and
// configuration managers do.
type sysctls struct {
	// root is /proc/sys/. Files in /sys are left out, because many change by themselves.
	root string
	// seen has each value as it read after it was set, which may differ from what was written.
	seen map[string]string
	// notices and counts are by the sysctl's name.
	notices map[string]resources.Notice
	counts  map[string]int
}

func newSysctls(root string) *sysctls {
	return &sysctls{root: root, seen: map[string]string{}, notices: map[string]resources.Notice{}, counts: map[string]int{}}
}

// readSetting returns "" for a setting that is missing or cannot be read.
func readSetting(path string) string {
	value, _ := os.ReadFile(path)
	return strings.Join(strings.Fields(string(value)), " ")
}

// remember notes the values of the sysctls among changes that have just been made.
func (s *sysctls) remember(made []ledger.Change) {
	clear(s.seen)
	for _, change := range made {
		if change.Kind == ledger.Setting && strings.HasPrefix(change.Name, s.root) {
			s.seen[change.Name] = readSetting(change.Name)
		}
	}
}

// restore makes again those of the wanted changes whose sysctl has a new value.
func (s *sysctls) restore(hostLedger *ledger.Ledger, wanted []ledger.Change, now time.Time) error {
	var errs []error
	for _, change := range wanted {
		before, watched := s.seen[change.Name]
		if !watched {
			continue
		}
		found := readSetting(change.Name)
		if found == before {
			continue
		}
		errs = append(errs, hostLedger.Apply(owner, change))
		// The value stays if the change accepts it, as a minimum accepts a higher one.
		if s.seen[change.Name] = readSetting(change.Name); s.seen[change.Name] != found {
			name := strings.ReplaceAll(strings.TrimPrefix(change.Name, s.root), "/", ".")
			s.counts[name]++
			s.notices[name] = resources.Notice{Message: fmt.Sprintf("something else set it to %q, and the node put back %q at %s (%d so far); see /etc/sysctl.d",
				found, s.seen[change.Name], now.UTC().Format(time.RFC3339), s.counts[name])}
		}
	}
	return errors.Join(errs...)
}
