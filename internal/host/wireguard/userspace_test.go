//go:build linux

package wireguard

import (
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"golang.zx2c4.com/wireguard/conn"
)

// batchRefuser fails every batch of more than one packet.
type batchRefuser struct {
	conn.Bind
	refusal error
	sent    [][]byte
}

func (b *batchRefuser) Send(packets [][]byte, _ conn.Endpoint) error {
	if len(packets) > 1 {
		return b.refusal
	}
	b.sent = append(b.sent, packets...)
	return nil
}

func TestBatchOverThePathMTUIsSentPacketByPacket(t *testing.T) {
	packets := [][]byte{{1}, {2}}
	for _, refusal := range []error{syscall.EMSGSIZE, syscall.EINVAL} {
		bind := &batchRefuser{refusal: refusal}
		assert.NoError(t, fragmenting{bind}.Send(packets, nil))
		assert.Equal(t, packets, bind.sent)
	}
	assert.ErrorIs(t, fragmenting{&batchRefuser{refusal: syscall.ENETUNREACH}}.Send(packets, nil), syscall.ENETUNREACH)
}
