package etcd

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tholepin/thole/internal/resources"
)

// The files are as release 29930fd wrote them, apart from white space.
func TestARecordWithNoPhaseLoadsWhole(t *testing.T) {
	const (
		founder = `"origin": {"token": "T", "peers": ["a=https://192.0.2.1:2380"]}`
		joiner  = `"origin": {"peers": ["a=https://192.0.2.1:2380", "b=https://192.0.2.2:2380"]}, "peers": ["192.0.2.1"]`
		ids     = `, "id": "8e9e05c52164694d", "cluster": "cdf818194e3a8c32"`
	)
	for fields, want := range map[string]resources.EtcdPhase{
		`"origin": null, "voting": false, "hasData": false, "peers": ["192.0.2.1"], "namesake": "8e9e05c52164694d"`: resources.EtcdNone,
		`"origin": null, "voting": false, "hasData": false, "left": true, "leftIn": "boot"`:                         resources.EtcdLeft,

		founder + `, "voting": true, "hasData": false`:                                     resources.EtcdFounding,
		founder + ids + `, "voting": true, "hasData": true`:                                resources.EtcdVoter,
		founder + `, "voting": false, "hasData": true, "left": true, "recovering": true`:   resources.EtcdRecovering,
		joiner + ids + `, "voting": false, "hasData": false`:                               resources.EtcdLearner,
		joiner + ids + `, "voting": true, "hasData": true`:                                 resources.EtcdVoter,
		joiner + ids + `, "voting": true, "hasData": true, "leaving": true`:                resources.EtcdLeaving,
		joiner + ids + `, "voting": false, "hasData": true, "leaving": true`:               resources.EtcdLearnerLeaving,
		joiner + ids + `, "voting": false, "hasData": false, "left": true, "leftIn": "b"`:  resources.EtcdLeft,
		joiner + ids + `, "voting": false, "hasData": true, "left": true, "removed": true`: resources.EtcdRemoved,
	} {
		text := "{" + fields + "}"
		var old resources.Membership
		require.NoError(t, json.Unmarshal([]byte(text), &old))
		m := emptyNode(t)
		if old.HasData {
			m = withData(t, noRecord)
		}
		require.NoError(t, m.store.Write("etcd-membership.json", []byte(text)))

		loaded, err := m.current()
		require.NoError(t, err, text)
		assert.Equal(t, want, loaded.Phase, text)
		shown, err := json.Marshal(loaded.resource())
		require.NoError(t, err)
		assert.JSONEq(t, `{"phase": "`+string(want)+`", `+fields+`}`, string(shown))
	}
}

func TestARecordThatContradictsItselfIsDamaged(t *testing.T) {
	for _, stored := range []storedRecord{
		{Phase: "Votr", Origin: founderRecord.Origin}, {Phase: resources.EtcdVoter}, {Phase: resources.EtcdNone, Origin: founderRecord.Origin}, {Voting: true},
	} {
		assert.Error(t, stored.Validate(), "%+v", stored)
	}
}
