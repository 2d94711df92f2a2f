package services

import (
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestADamagedFileOfAnAdoptedProcessIsRepaired(t *testing.T) {
	f := newFixture(t)
	f.want("--a")
	first := f.expect("--a", "")

	require.NoError(t, os.WriteFile(f.dir+"/damaged", nil, 0o600))
	require.NoError(t, os.Rename(f.dir+"/damaged", f.dir+"/conf/file"))
	f.restartAgent()
	f.want("--a")
	f.Eventually(func(t *assert.CollectT) {
		content, _ := os.ReadFile(f.dir + "/conf/file")
		assert.Equal(t, "--a", string(content))
	})
	assert.Equal(t, first, f.up())
}
