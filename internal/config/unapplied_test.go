package config_test

import (
	"strings"
	"testing"

	"github.com/siderolabs/talos/pkg/machinery/config/machine"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tholepin/thole/internal/config"
	"github.com/tholepin/thole/internal/testutil/testconfig"
)

func loadWorker(t *testing.T, patches ...string) (*config.Config, config.Findings) {
	cfg, findings := config.Load(testconfig.Text(t, machine.TypeWorker, patches...))
	require.NoError(t, findings.Err())
	return cfg, findings
}

func TestGeneratedDefaultsShareOneLine(t *testing.T) {
	_, findings := loadWorker(t, "machine: {install: {disk: /dev/sda, image: 'ghcr.io/siderolabs/installer:v1.12.6'}}")
	assert.Equal(t, []string{
		"these defaults of 'talosctl gen config' are left to the host: machine.install, machine.features.diskQuotaSupport, machine.features.hostDNS",
	}, findings.Warnings())
}

func TestAValueOfTheUsersHasItsOwnWarning(t *testing.T) {
	for patch, field := range map[string]string{
		"machine: {install: {disk: /dev/nvme0n1}}":                      "machine.install",
		"machine: {install: {wipe: true}}":                              "machine.install",
		"machine: {install: {image: 'example.com/installer:v1'}}":       "machine.install",
		"machine: {features: {hostDNS: {resolveMemberNames: true}}}":    "machine.features.hostDNS",
		"machine: {features: {hostDNS: {forwardKubeDNSToHost: false}}}": "machine.features.hostDNS",
		"machine: {time: {servers: [time.example.com]}}":                "machine.time",
	} {
		_, findings := loadWorker(t, patch)
		rest, note := findings.SplitGenerated()
		require.Len(t, rest, 1, patch)
		assert.Regexp(t, "^"+field+` \(line \d+\): left to the host`, rest[0].String())
		assert.NotContains(t, note, field)
	}
}

func TestAChangeDoesNotRepeatWhatIsLeftToTheHost(t *testing.T) {
	const (
		clock    = "machine: {time: {servers: [a.example.com]}}"
		firewall = "{apiVersion: v1alpha1, kind: NetworkDefaultActionConfig, ingress: block}"
	)
	previous, _ := loadWorker(t, clock, firewall)
	warnings := func(previous *config.Config, patches ...string) string {
		_, findings := loadWorker(t, patches...)
		return strings.Join(findings.WithoutRepeats(previous).WithoutLines().Warnings(), "\n")
	}
	assert.Empty(t, warnings(previous, clock, "machine: {nodeLabels: {a: b}}"))
	assert.Regexp(t, "^machine.time: left to the host[^\n]*$", warnings(previous, "machine: {time: {servers: [b.example.com]}}"))
	assert.Contains(t, warnings(previous, firewall), "NOT IN FORCE", "a security control is always reported")

	without, _ := loadWorker(t, "machine: {features: {hostDNS: {$patch: delete}}}")
	assert.Regexp(t, "left to the host: machine.features.hostDNS$", warnings(without), "a default that is new is reported")
}
