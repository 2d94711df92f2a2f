package facts

import (
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tholepin/thole/internal/config"
	"github.com/tholepin/thole/internal/host/store"
)

func TestALostPinDoesNotRenameTheNode(t *testing.T) {
	host, err := os.Hostname()
	require.NoError(t, err)
	for name, test := range map[string]struct{ stored, lastName, configured, want string }{
		"pinned":                     {stored: `"pinned"`, lastName: "last", want: "pinned"},
		"empty":                      {lastName: "last.example.com", want: "last.example.com"},
		"no name":                    {stored: `""`, lastName: "last", want: "last"},
		"the node has not run":       {want: host},
		"the config names this node": {lastName: "chosen", configured: "chosen", want: host},
	} {
		disk, err := store.Open(t.TempDir())
		require.NoError(t, err)
		require.NoError(t, disk.Write(hostnameEntry.File(), []byte(test.stored)))
		source := Source{Store: disk, LastName: func() string { return test.lastName }}
		found, err := source.hostname(&config.Model{Hostname: test.configured})
		require.NoError(t, err)
		assert.Equal(t, test.want, found, name)

		test.lastName = "other"
		found, err = source.hostname(nil)
		require.NoError(t, err)
		assert.Equal(t, test.want, found, "%s is pinned again", name)
	}
}
