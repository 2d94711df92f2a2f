package settings

import (
	"net/netip"
	"testing"
	"time"

	"github.com/spf13/pflag"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func given(t *testing.T, args ...string) (*Settings, *pflag.FlagSet) {
	s := new(Settings)
	flags := s.Flags()
	require.NoError(t, flags.Parse(args))
	return s, flags
}

func TestFlagsOutrankTheFile(t *testing.T) {
	s, flags := given(t, "--snapshots-kept=9", "--maintenance-from=10.0.0.0/8")
	require.NoError(t, Fill(flags, []byte(`
snapshots-kept: 2
snapshot-every: 0
maintenance-from: [192.168.0.0/16]
talos-version: 1.13
open-firewall: true
bundle:
`)))
	assert.Equal(t, Settings{SnapshotsKept: 9, MaintenanceFrom: []netip.Prefix{netip.MustParsePrefix("10.0.0.0/8")}, TalosVersion: "1.13", OpenFirewall: true}, *s)
	talos, pinned := s.TalosVersion.Pinned()
	assert.True(t, pinned)
	assert.Equal(t, "v1.13.9+thole", talos.Tag)
}

func TestAutoUndoesAPinnedTalosVersion(t *testing.T) {
	_, flags := given(t, "--talos-version=auto")
	text, err := Merge([]byte("talos-version: 1.14\n"), flags)
	require.NoError(t, err)
	s, reading := given(t)
	require.NoError(t, Fill(reading, text))
	assert.Empty(t, s.TalosVersion)
}

func TestAFileWithNoSettingsChangesNothing(t *testing.T) {
	for _, text := range []string{"", heading, "---\n", "{}"} {
		s, flags := given(t)
		require.NoError(t, Fill(flags, []byte(text)), text)
		assert.Equal(t, Settings{SnapshotEvery: 6 * time.Hour, SnapshotsKept: 5}, *s)
	}
}

func TestBadFiles(t *testing.T) {
	for text, want := range map[string]string{
		"\nopenFirewall: true":          "line 2: openFirewall: there is no such setting; there are bundle, ",
		"bundle: a\nbundle: b":          "line 2: bundle: it is set twice",
		"bundle: [a]":                   "takes a plain value",
		"maintenance-from: [10.0.0.1]":  `"10.0.0.1" is not a subnet`,
		"talos-version: 1.15":           "1.12, 1.13, 1.14 or auto",
		"snapshot-every: daily":         "line 1: snapshot-every: ",
		"metrics-listen: 9100":          "HOST:PORT",
		"- bundle":                      "name: value",
		"bundle: [":                     File,
		"bundle: a\n---\nconfig: other": "more than one document",
	} {
		_, flags := given(t)
		assert.ErrorContains(t, Fill(flags, []byte(text)), want)
	}
}

func TestMergedFlagsAreReadBack(t *testing.T) {
	want, flags := given(t, "--bundle=/a: b #c\n'", "--maintenance-from=::/0,10.0.0.0/8", "--open-firewall", "--talos-version=1.13", "--snapshot-every=90m", "--metrics-listen=[::1]:9")
	text, err := Merge(nil, flags)
	require.NoError(t, err)
	assert.Contains(t, string(text), heading)

	got, reading := given(t)
	require.NoError(t, Fill(reading, text))
	assert.Equal(t, want, got)
	again, err := Merge(text, flags)
	require.NoError(t, err)
	assert.Equal(t, string(text), string(again))
}

func TestMergeKeepsTheOwnersText(t *testing.T) {
	const text = "# ours\nsnapshots-kept:   7 # a week\nmaintenance-from: 10.0.0.0/8\n"
	_, same := given(t, "--snapshots-kept=7", "--open-firewall=false")
	merged, err := Merge([]byte(text), same)
	require.NoError(t, err)
	assert.Equal(t, text, string(merged))

	_, other := given(t, "--snapshots-kept=8", "--maintenance-from=")
	merged, err = Merge([]byte(text), other)
	require.NoError(t, err)
	assert.Equal(t, "# ours\nsnapshots-kept: 8 # a week\nmaintenance-from: []\n", string(merged))
}

func TestMergeIntoCommentsSavedAsUTF16(t *testing.T) {
	given := new(Settings).Flags()
	require.NoError(t, given.Set("snapshots-kept", "3"))
	merged, err := Merge([]byte("\xff\xfe#\x00\n\x00"), given)
	require.NoError(t, err)
	assert.Equal(t, "#\nsnapshots-kept: 3\n", string(merged))
}

func TestPublicAddress(t *testing.T) {
	var s Settings
	flags := s.Flags()
	for given, want := range map[string]string{"203.0.113.1": "203.0.113.1", "2001:DB8:0::1": "2001:db8::1", "Node.Example": "node.example", "": ""} {
		require.NoError(t, flags.Set("public-address", given))
		assert.Equal(t, want, s.PublicAddress)
	}
	for _, given := range []string{"203.0.113.1:50000", "203.0.113.0/24", "https://node.example", "fe80::1%eth0"} {
		assert.ErrorContains(t, flags.Set("public-address", given), "an IP address or a DNS name", given)
	}
}
