package hostsetup

import (
	"errors"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestOnlyLinksThatListenToRoutersGoOnListening(t *testing.T) {
	conf := t.TempDir() + "/"
	// Each link's values are accept_ra and forwarding.
	for name, values := range map[string][2]string{"listens": {"1", "0"}, "kept": {"2", "1"}, "deaf": {"0", "0"}, "router": {"1", "1"}, "chosen": {"1", "0"}} {
		require.NoError(t, errors.Join(os.Mkdir(conf+name, 0o700),
			os.WriteFile(conf+name+"/accept_ra", []byte(values[0]+"\n"), 0o600), os.WriteFile(conf+name+"/forwarding", []byte(values[1]+"\n"), 0o600)))
	}
	var got []string
	for _, change := range keepAdvertisements(conf, []string{"listens", "kept", "deaf", "router", "chosen", "no-ipv6"}, map[string]string{conf + "chosen/accept_ra": "0"}) {
		got = append(got, strings.TrimPrefix(change.Name, conf)+"="+string(change.Content))
	}
	assert.Equal(t, []string{"listens/accept_ra=2", "kept/accept_ra=2"}, got)
}
