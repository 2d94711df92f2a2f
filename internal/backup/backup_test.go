package backup

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestOnlyANodesOwnOldestSnapshotsAreSurplus(t *testing.T) {
	at := func(hour int, node string) Snapshot {
		return Snapshot{Taken: time.Date(2030, 1, 1, hour, 0, 0, 0, time.UTC), Node: node}
	}
	stored := []Snapshot{at(1, "a"), at(1, "a-1"), at(2, "a"), at(3, "a")}
	assert.Equal(t, []Snapshot{at(1, "a"), at(2, "a")}, surplus(stored, at(4, "a"), 2))
	assert.Equal(t, []Snapshot{at(1, "a")}, surplus(stored, at(3, "a"), 2), "it was stored before")
	assert.Equal(t, []Snapshot{at(2, "a"), at(3, "a")}, surplus(stored, at(1, "a"), 1), "the clock was set back")
	assert.Empty(t, surplus(stored, at(4, "b"), 1))
}

func TestASecretIsReadOrItsFaultNamed(t *testing.T) {
	target := Target{URL: "https://s3.example.com/bucket/prod/", AccessKeyID: "id", SecretAccessKey: "hunter2", Keep: DefaultKeep}
	secret := target.Secret()
	secret.Data["secretAccessKey"], secret.Data["keep"] = []byte("hunter2\r\n"), nil
	read, err := FromSecret(secret)
	require.NoError(t, err)
	assert.Equal(t, target, read)

	for want, data := range map[string][2]string{
		"no login":         {"url", "https://id:hunter2@s3.example.com/bucket"},
		"the server, ":     {"url", "s3://bucket/prod"},
		"name of a bucket": {"url", "https://s3.example.com/"},
		"at least 1":       {"keep", "all"},
		"are required":     {"accessKeyID", ""},
	} {
		secret := target.Secret()
		secret.Data[data[0]] = []byte(data[1])
		_, err := FromSecret(secret)
		require.ErrorContains(t, err, want)
		assert.NotContains(t, err.Error(), "hunter2")
	}
}
