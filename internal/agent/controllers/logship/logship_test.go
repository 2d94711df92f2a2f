package logship

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestEncode(t *testing.T) {
	const common = `"site": "lab", "talos-service": "etcd", "talos-time": "1970-01-01T00:00:00Z"`
	for line, want := range map[string]string{
		`plain "text"`: `{"msg": "plain \"text\"", "talos-level": "info", ` + common + `}`,
		`{"msg": "slow", "level": "warn", "n": 1}`: `{"msg": "slow", "level": "warn", "n": 1, "talos-level": "warn", ` + common + `}`,
		`null`: `{"msg": "null", "talos-level": "info", ` + common + `}`,
	} {
		assert.JSONEq(t, want, string(encode([]byte(line), "etcd", map[string]string{"site": "lab"}, time.Unix(0, 0))))
	}
}
