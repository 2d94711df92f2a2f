package config_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/siderolabs/talos/pkg/machinery/config/machine"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tholepin/thole/internal/config"
	"github.com/tholepin/thole/internal/testutil/testconfig"
)

// noBreak turns each "~" into a no-break space.
func noBreak(text string) []byte { return []byte(strings.ReplaceAll(text, "~", "\u00a0")) }

func TestANoBreakSpaceIsNamedWithItsLine(t *testing.T) {
	for text, line := range map[string]int{
		"machine:\n~~type: worker\n~~token: hunter2":                  2,
		"machine:\n  type:~worker\n  token: hunter2":                  2,
		"machine:\n  token:~hunter2":                                  2,
		"machine:\n  type: ~worker":                                   2,
		"machine:\n  type: worker~":                                   2,
		"machine:\n  type: worker~# a comment":                        2,
		"machine:\n  type: 'worker'~":                                 2,
		"machine:\n  type~: worker":                                   2,
		"machine:~\n\n\n  # a\n  # b\n  type: worker":                 1,
		"machine:\n  type: worker\n~\n\n\n# a\ncluster: {}":           3,
		"machine:\n  certSANs:\n    -~example.com":                    3,
		"machine:\n  certSANs: [a,~b]":                                2,
		"machine: {type:~worker}":                                     1,
		"machine:\n  kubelet:\n    extraConfig:\n      ~~maxPods: 50": 4,
		"machine:\n  pods:\n    - kind:~Pod":                          3,
		"# 10~km\nmachine:\n  token: 'a~b'\n  type:~worker\n  ca: {}": 4,
		"machine: {}\n---~\nkind: HostnameConfig":                     2,
	} {
		want := fmt.Sprintf("line %d: has a no-break space (U+00A0)", line)
		_, findings := config.Load(noBreak(text))
		if assert.Len(t, findings, 1, text) {
			assert.Contains(t, findings[0].String(), want, text)
			assert.NotContains(t, findings[0].String(), "hunter2")
		}
		_, err := config.LoadPatch(noBreak(text))
		assert.ErrorContains(t, err, want, text)
	}
}

func TestOtherSpecialSpacesAreNamed(t *testing.T) {
	for space, want := range map[string]string{
		"\u202f": "line 2: has a no-break space (U+202F)",
		"\u3000": "line 2: has a typographic space (U+3000)",
		"\u200b": "line 2: has a zero-width space (U+200B)",
	} {
		_, findings := config.Load([]byte("machine:\n  type: " + space + "worker"))
		assert.ErrorContains(t, findings.Err(), want)
	}
}

func TestARefusedValueMentionsItsNoBreakSpace(t *testing.T) {
	cfg, findings := config.Load(testconfig.Text(t, machine.TypeWorker, string(noBreak("machine: {nodeLabels: {rack: 'a~b'}}"))))
	assert.Regexp(t, `machine.nodeLabels.rack \(line \d+\): .*its line has a no-break space`, findings.Err())
	assert.Equal(t, findings, cfg.Locate(findings), "it is mentioned once")
}

func TestNoBreakSpacesInTextAreKept(t *testing.T) {
	text := string(testconfig.Text(t, machine.TypeWorker))
	text = strings.Replace(text, "\nmachine:\n", "\nmachine: #~a~comment\n    nodeAnnotations:\n        plain: Note:~10~km\n        quoted: '~a~'\n        block: |\n            ~~a:~b\n", 1)
	cfg, findings := config.Load(noBreak(text))
	require.NoError(t, findings.Err())
	assert.Equal(t, map[string]string{"plain": "Note:\u00a010\u00a0km", "quoted": "\u00a0a\u00a0", "block": "\u00a0\u00a0a:\u00a0b\n"}, cfg.Model.Node.Annotations)

	_, findings = config.Load(noBreak("# a~b\nmachine: ['a~b', ~c"))
	assert.ErrorContains(t, findings.Err(), "not valid YAML", "the spaces are not the cause")
}

func TestAStoredConfigWithANoBreakSpaceStillLoads(t *testing.T) {
	text := strings.Replace(string(testconfig.Text(t, machine.TypeWorker)), "\nmachine:\n", "\nmachine:\n    nodeAnnotations:\n        note: a~\n", 1)
	cfg, findings := config.LoadStored(noBreak(text))
	assert.NotNil(t, cfg)
	assert.ErrorContains(t, findings.Err(), "no-break space")
}
