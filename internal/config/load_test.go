package config_test

import (
	"bytes"
	"net/netip"
	"strings"
	"testing"

	"github.com/siderolabs/talos/pkg/machinery/config/machine"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"

	"github.com/tholepin/thole/internal/config"
	"github.com/tholepin/thole/internal/release"
	"github.com/tholepin/thole/internal/testutil/testconfig"
)

func TestFilesAsPeopleSaveThem(t *testing.T) {
	clean := testconfig.Text(t, machine.TypeControlPlane, "machine: {nodeAnnotations: {note: \"grüße\\nzwei\\n\"}}")
	want, findings := config.Load(clean)
	require.NoError(t, findings.Err())

	windows := bytes.ReplaceAll(clean, []byte("\n"), []byte("\r\n"))
	utf16 := func(order unicode.Endianness, mark unicode.BOMPolicy) []byte {
		text, err := unicode.UTF16(order, mark).NewEncoder().Bytes(windows)
		require.NoError(t, err)
		return text
	}
	for name, text := range map[string][]byte{
		"CRLF":                   windows,
		"byte-order mark":        append([]byte("\xef\xbb\xbf"), clean...),
		"PowerShell":             utf16(unicode.LittleEndian, unicode.UseBOM),
		"big-endian UTF-16":      utf16(unicode.BigEndian, unicode.UseBOM),
		"empty documents":        []byte("---\n# only a comment\n---\n\n---\n" + string(clean) + "---\n"),
		"joined files with mark": bytes.Replace(clean, []byte("---\n"), []byte("---\n\xef\xbb\xbf"), 1),
	} {
		got, findings := config.Load(text)
		require.NoError(t, findings.Err(), name)
		assert.Equal(t, want.Model, got.Model, name)
	}

	for _, order := range []unicode.Endianness{unicode.LittleEndian, unicode.BigEndian} {
		_, findings := config.Load(utf16(order, unicode.IgnoreBOM))
		assert.ErrorContains(t, findings.Err(), "line 1 has a zero byte, as UTF-16 without a byte-order mark does; save the file as UTF-8")
	}
}

func TestRefusalsNameTheCause(t *testing.T) {
	bomb := "a: &a [x, x, x, x, x, x, x, x, x]\n"
	for name := 'b'; name < 'm'; name++ {
		bomb += string(name) + ": &" + string(name) + " [" + strings.Repeat("*"+string(name-1)+", ", 9) + "]\n"
	}
	for text, want := range map[string]string{
		"":                                                      "there is no document",
		"machine:\n\ttype: worker":                              "line 2: indented with a tab",
		"machine:\n  kubelet:\n    imag: x":                     "machine.kubelet.imag (line 3): there is no such field; did you mean image?",
		"machine:\n  type: a\n  type: b":                        "machine.type (line 3): is already set on line 2",
		"machine:\n  certSANs: example.com":                     "machine.certSANs (line 2): must be a list, and is text",
		"cluster:\n  inlineManifests:\n    -\n":                 "cluster.inlineManifests[0] (line 3): this list item is empty",
		"apiVersion: v1\nkind: Pod":                             "Kubernetes objects go in cluster.inlineManifests",
		"apiVersion: v1alpha1\nkind: KubeNovelConfig":           "newer than 1.14, which Thole does not read yet, generate the config with --talos-version v1.14",
		"apiVersion: v1alpha2\nkind: KubeletConfig":             "--talos-version v1.14",
		"apiVersion: v1alpha1\nkind: KubeletConfig\nnovelty: 1": "--talos-version v1.14",
		"machine: {novelty: 1}":                                 "--talos-version v1.14",
		"machine: {type: Worker}":                               "machine.type (line 1): must be controlplane or worker",
		"```yaml\nmachine: {}":                                  "line 1: is a Markdown fence",
		"- a":                                                   "this is a list",
		"machine: {type: worker}":                               "cluster: is required",
		"machine: {type: \xe9}":                                 "line 1 is not UTF-8",
		bomb:                                                    "with its aliases expanded",
		strings.Repeat("[", 200) + strings.Repeat("]", 200):     "nested more than",
		strings.Repeat("#", config.MaxSize+1):                   "larger than",
	} {
		_, findings := config.Load([]byte(text))
		assert.ErrorContains(t, findings.Err(), want)
	}
}

func TestRefusalsQuoteNoSecret(t *testing.T) {
	for _, text := range []string{
		"machine: {tokn: hunter2}",
		"machine: {token: [hunter2]}",
		"machine: {ca: hunter2}",
		"machine: {ca: {key: 'hunter2!'}}",
		"machine: {token: *hunter2}",
		"cluster: {controlPlane: {localAPIServerPort: hunter2}}",
		string(testconfig.Text(t, machine.TypeControlPlane, "cluster: {token: hunter2, secretboxEncryptionSecret: hunter2}")),
	} {
		_, findings := config.Load([]byte(text))
		require.Error(t, findings.Err())
		assert.NotContains(t, findings.Err().Error(), "hunter2")
	}
}

func TestWarnings(t *testing.T) {
	text := string(testconfig.Text(t, machine.TypeControlPlane, "cluster: {apiServer: {extraArgs: {api-audiences: [a, b]}}}", "machine: {install: {disk: /dev/vdb}}")) +
		"---\napiVersion: v1alpha1\nkind: NetworkDefaultActionConfig\ningress: block\n"
	_, findings := config.Load([]byte(text))
	require.NoError(t, findings.Err())
	warnings := strings.Join(findings.Warnings(), "\n")
	assert.Regexp(t, `machine.install \(line \d+\): left to the host`, warnings)
	assert.Regexp(t, `NetworkDefaultActionConfig \(line \d+\): NOT IN FORCE`, warnings)
	assert.Regexp(t, `api-audiences \(line \d+\): .*'upgrade-k8s'`, warnings)
}

func TestUnnamedImagesAreTheTestedOnes(t *testing.T) {
	node := testconfig.Node(t, machine.TypeControlPlane, "machine: {kubelet: {image: {$patch: delete}}}")
	assert.Equal(t, release.KubernetesImage("kubelet", release.KubernetesVersion), node.Kubelet.Image)
	assert.Equal(t, release.EtcdImage, node.ControlPlane.Etcd.Image)
	assert.Equal(t, release.CoreDNSImage, node.ControlPlane.CoreDNS.Image)
}

func TestSubnetFilter(t *testing.T) {
	var candidates []netip.Addr
	for text := range strings.FieldsSeq("10.0.0.1 10.0.0.2 192.168.0.1 fd00::1") {
		candidates = append(candidates, netip.MustParseAddr(text))
	}
	for rules, want := range map[string]string{
		"":                          "10.0.0.1 10.0.0.2 192.168.0.1 fd00::1",
		"192.168.0.0/16 10.0.0.0/8": "192.168.0.1 10.0.0.1 10.0.0.2",
		"10.0.0.0/8 !10.0.0.1":      "10.0.0.2",
		"!10.0.0.0/8":               "192.168.0.1 fd00::1",
		"172.16.0.0/12":             "",
	} {
		var filter config.SubnetFilter
		for text := range strings.FieldsSeq(rules) {
			rule, err := config.ParseSubnetRule(text)
			require.NoError(t, err)
			filter = append(filter, rule)
		}
		var got []string
		for _, addr := range filter.Pick(candidates) {
			got = append(got, addr.String())
		}
		assert.Equal(t, want, strings.Join(got, " "), rules)
	}
}
