package etcdclient

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestReceivedByLeader(t *testing.T) {
	const metrics = `# TYPE etcd_network_peer_received_bytes_total counter
etcd_network_peer_received_bytes_total{From="0"} 960
etcd_network_peer_received_bytes_total{From="b2"} 1.5e+06
# TYPE etcd_server_is_leader gauge
etcd_server_is_leader 1
`
	for id, want := range map[uint64]float64{0xb2: 1.5e6, 0xc3: 0} {
		bytes, err := receivedByLeader(strings.NewReader(metrics), id)
		require.NoError(t, err)
		assert.Equal(t, want, bytes, "%x", id)
	}
	for _, other := range []string{"", strings.Replace(metrics, "is_leader 1", "is_leader 0", 1)} {
		_, err := receivedByLeader(strings.NewReader(other), 0xb2)
		assert.Error(t, err, "only the leader can tell that a member is silent")
	}
}
