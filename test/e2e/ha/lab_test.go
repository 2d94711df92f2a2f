//go:build e2e

package ha

import (
	"archive/tar"
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/siderolabs/crypto/x509"
	"github.com/siderolabs/talos/pkg/machinery/client"
	"github.com/siderolabs/talos/pkg/machinery/config/configloader"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/tholepin/thole/internal/host/etcdclient"
	"github.com/tholepin/thole/internal/release"
	"github.com/tholepin/thole/internal/resources"
	"github.com/tholepin/thole/pkg/localcluster"
	"github.com/tholepin/thole/test/e2e/harness"
)

// lab is a row of hosts that have etcd's image and no other. They start no
// kubelet, so two cores can carry nine of them.
type lab struct {
	*harness.Cluster
	// configs is the folder with controlplane.yaml and worker.yaml.
	configs string
	ca      *x509.PEMEncodedCertificateAndKey
}

func newLab(t *testing.T, hosts int) *lab {
	c := harness.Create(t, localcluster.Options{Name: "members", ControlPlanes: hosts, NoConfig: true, Bundle: etcdBundle(t)})
	dir := t.TempDir()
	harness.Program("talosctl", "gen", "config", "lab", "https://"+c.IPs[0]+":6443", "--output", dir,
		"--kubernetes-version", release.KubernetesVersion, "--with-cluster-discovery=false").Run(t)
	talosconfig, err := os.ReadFile(dir + "/talosconfig")
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(c.Talosconfig(), talosconfig, 0o600))
	config, err := configloader.NewFromFile(dir + "/controlplane.yaml")
	require.NoError(t, err)
	return &lab{Cluster: c, configs: dir, ca: config.Cluster().Etcd().CA()}
}

// nextEtcdImage is a second name for etcd's image, for a change of image that can be made offline.
const nextEtcdImage = release.EtcdImage + "-next"

// etcdBundle cuts the project's bundle down to etcd's image.
func etcdBundle(t *testing.T) string {
	source, err := os.Open(harness.Root("bin/bundle.tar"))
	require.NoError(t, err)
	defer source.Close()
	read := func(name string) []byte {
		_, err := source.Seek(0, io.SeekStart)
		require.NoError(t, err)
		for archive := tar.NewReader(source); ; {
			header, err := archive.Next()
			require.NoError(t, err, name)
			if header.Name == name {
				content, err := io.ReadAll(archive)
				require.NoError(t, err)
				return content
			}
		}
	}
	var cut bytes.Buffer
	archive := tar.NewWriter(&cut)
	add := func(name string, content []byte) []byte {
		require.NoError(t, archive.WriteHeader(&tar.Header{Name: name, Mode: 0o644, Size: int64(len(content))}))
		_, err := archive.Write(content)
		require.NoError(t, err)
		return content
	}
	addBlob := func(blob v1.Descriptor) []byte {
		return add("blobs/sha256/"+blob.Digest.Hex, read("blobs/sha256/"+blob.Digest.Hex))
	}

	var (
		index    v1.IndexManifest
		manifest v1.Manifest
	)
	require.NoError(t, json.Unmarshal(read("index.json"), &index))
	index.Manifests = slices.DeleteFunc(index.Manifests, func(image v1.Descriptor) bool {
		return image.Annotations["io.containerd.image.name"] != release.EtcdImage
	})
	require.Len(t, index.Manifests, 1)
	require.NoError(t, json.Unmarshal(addBlob(index.Manifests[0]), &manifest))
	for _, blob := range append(manifest.Layers, manifest.Config) {
		addBlob(blob)
	}
	next := index.Manifests[0]
	next.Annotations = map[string]string{"io.containerd.image.name": nextEtcdImage}
	index.Manifests = append(index.Manifests, next)
	text, err := json.Marshal(index)
	add("index.json", text)
	add("oci-layout", read("oci-layout"))
	path := filepath.Join(t.TempDir(), "etcd.tar")
	require.NoError(t, errors.Join(err, archive.Close(), os.WriteFile(path, cut.Bytes(), 0o644)))
	return path
}

// ctl is talosctl for one node, with that node as the endpoint.
func ctl(c *harness.Cluster, ip string, args ...string) harness.Command {
	return c.Talosctl(ip, append([]string{"--endpoints", ip}, args...)...)
}

func (l *lab) ctl(ip string, args ...string) harness.Command { return ctl(l.Cluster, ip, args...) }

// configure makes a host a control plane of the given name.
func (l *lab) configure(t *testing.T, ip, name string) {
	l.apply(t, ip, name, "controlplane.yaml", "--insecure")
}

// apply gives a host one of the generated configs, with a host name.
func (l *lab) apply(t *testing.T, ip, name, file string, flags ...string) {
	l.ctl(ip, append([]string{"apply-config", "--file", filepath.Join(l.configs, file),
		"--config-patch", `{apiVersion: v1alpha1, kind: HostnameConfig, auto: "off", hostname: ` + name + `}`}, flags...)...).Run(t)
	harness.Eventually(t, func(t *assert.CollectT) { l.ctl(ip, "version").Run(t) })
}

// isolate drops all traffic between a host and the given others, until the returned function is called.
func (l *lab) isolate(t *testing.T, ip string, others ...string) (end func()) {
	l.OnNode(ip, "nft", "-f", "-").With(fmt.Sprintf(`table inet isolate {
	chain in { type filter hook input priority 0; ip saddr { %s } drop; }
}
`, strings.Join(others, ", "))).Run(t)
	return func() { l.OnNode(ip, "nft", "delete", "table", "inet", "isolate").Run(t) }
}

// members returns the IDs of the voting members by "name@address", and the learners under "learner".
func members(t require.TestingT, c *harness.Cluster, via string) map[string]string {
	found := map[string]string{}
	for _, line := range strings.Split(ctl(c, via, "etcd", "members").Run(t), "\n")[1:] {
		if row := strings.Fields(line); row[len(row)-1] == "true" {
			found["learner"] = row[1]
		} else {
			found[row[2]+"@"+strings.TrimSuffix(strings.TrimPrefix(row[3], "https://"), ":2380")] = row[1]
		}
	}
	return found
}

// expectMembers waits until each of the members, given as "name@address", is
// healthy and lists exactly those.
func (l *lab) expectMembers(t *testing.T, want ...string) {
	t.Helper()
	for _, member := range want {
		_, ip, _ := strings.Cut(member, "@")
		harness.Eventually(t, func(t *assert.CollectT) {
			found := members(t, l.Cluster, ip)
			assert.Len(t, found, len(want))
			for _, member := range want {
				require.Contains(t, found, member)
			}
			assert.Regexp(t, `HEALTH\s+OK`, l.ctl(ip, "service", "etcd").Run(t))
			assert.Contains(t, l.ctl(ip, "get", "etcdmemberships", "-o", "yaml").Run(t), "voting: true")
		})
	}
}

// expectDiagnostic waits for a Diagnostic with the given text, and returns all of the node's.
func (l *lab) expectDiagnostic(t *testing.T, ip, text string) (shown string) {
	t.Helper()
	harness.Eventually(t, func(t *assert.CollectT) {
		shown = l.ctl(ip, "get", "diagnostics", "-o", "json").Run(t)
		assert.Contains(t, shown, text)
	})
	return shown
}

// runRemedy runs the remove-member command that a Diagnostic gives.
func (l *lab) runRemedy(t *testing.T, diagnostic string) {
	command := regexp.MustCompile(`talosctl -n (\S+) etcd remove-member ([0-9a-f]+)`).FindStringSubmatch(diagnostic)
	require.NotNil(t, command, diagnostic)
	l.ctl(command[1], "etcd", "remove-member", command[2]).Run(t)
}

func (l *lab) etcd(t require.TestingT, ip string, job func(context.Context, *clientv3.Client) error) {
	require.NoError(t, etcdclient.With(context.Background(), l.ca, ip, job))
}

// talos is the client that Cluster API's control-plane provider uses, which sends no routing metadata.
func (l *lab) talos(t *testing.T, ip string) *client.Client {
	talos, err := client.New(t.Context(), client.WithConfigFromFile(l.Talosconfig()), client.WithEndpoints(ip))
	require.NoError(t, err)
	t.Cleanup(func() { _ = talos.Close() })
	return talos
}

func (l *lab) recordPath(ip string) string {
	return l.ProcPath(ip, "root/var/lib/thole/state/etcd-membership.json")
}

// requestWithCrashes runs a talosctl command that changes a node's membership, under crashAtEachStep.
// A member also writes its record when it notices that its peers have changed, and that crash can
// come before the request does. So the command is repeated until the node has recorded it, and no longer.
func (l *lab) requestWithCrashes(t *testing.T, ip string, args ...string) (stop func() int) {
	t.Helper()
	recorded := func() resources.Membership {
		var record resources.Membership
		if text, err := os.ReadFile(l.recordPath(ip)); !errors.Is(err, os.ErrNotExist) {
			assert.NoError(t, errors.Join(err, json.Unmarshal(text, &record)))
		}
		return resources.Membership{Phase: cmp.Or(record.Phase, resources.EtcdNone), Origin: record.Origin}
	}
	before := recorded()
	stop = l.crashAtEachStep(t, ip)
	var refusal error
	harness.Eventually(t, func(t *assert.CollectT) {
		if _, err := l.ctl(ip, args...).Try(); err != nil && !strings.Contains(err.Error(), "code = Unavailable") {
			refusal = err
			return
		}
		assert.NotEqual(t, before, recorded())
	})
	require.NoError(t, refusal)
	return stop
}

// crashAtEachStep kills a node's agent whenever it has written its membership
// record, until the returned function is called, which says how often it did.
func (l *lab) crashAtEachStep(t *testing.T, ip string) (stop func() int) {
	path := l.recordPath(ip)
	last, _ := os.ReadFile(path)
	ctx, cancel := context.WithCancel(t.Context())
	result := make(chan int, 1)
	go func() {
		var crashes int
		for ticks := time.Tick(2 * time.Millisecond); ctx.Err() == nil; <-ticks {
			if now, _ := os.ReadFile(path); !bytes.Equal(now, last) && l.Crash(ip, "agent") {
				last = now
				crashes++
			}
		}
		result <- crashes
	}()
	return func() int {
		cancel()
		return <-result
	}
}
