package capi

import (
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestAnEntryThatTheAPIServerWouldRefuseIsRefusedFirst(t *testing.T) {
	assert.NoError(t, Entry{}.Check())
	assert.NoError(t, Entry{Name: "node-1.example.org", Address: netip.MustParseAddr("2001:db8::1"), Labels: map[string]string{"example.org/gpu": ""}}.Check())
	for want, entry := range map[string]Entry{
		`"Node_1" cannot name`: {Name: "Node_1"},
		"at 127.0.0.1":         {Address: netip.MustParseAddr("127.0.0.1")},
		"at fe80::1%eth0":      {Address: netip.MustParseAddr("fe80::1%eth0")},
		`"a b"`:                {Labels: map[string]string{"rack": "a b"}},
	} {
		assert.ErrorContains(t, entry.Check(), want)
	}
}
