package hostspec

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestHashTellsSetsApart(t *testing.T) {
	sets := [][]File{
		nil, {{Path: "a"}}, {{Path: "b"}}, {{Path: "a", Content: []byte("x")}}, {{Path: "a", Content: []byte("y")}},
		{{Path: "a"}, {Path: "b"}}, {{Path: "a", Content: []byte("\"b\" 0\n")}},
	}
	hashes := map[string]bool{}
	for _, set := range sets {
		hashes[HashFiles(set)] = true
	}
	assert.Len(t, hashes, len(sets))
	// If this hash changes, an upgrade of Thole restarts every service.
	assert.Equal(t, "7d4c7ed8820aa89d", HashFiles(sets[3]))
}
