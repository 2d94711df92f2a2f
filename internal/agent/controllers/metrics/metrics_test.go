package metrics

import (
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/siderolabs/talos/pkg/machinery/config/machine"
	"github.com/siderolabs/talos/pkg/machinery/resources/cluster"
	"github.com/siderolabs/talos/pkg/machinery/resources/kubespan"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tholepin/thole/internal/agent/reconcile/reconciletest"
	"github.com/tholepin/thole/internal/host/files"
	"github.com/tholepin/thole/internal/host/fileset"
	"github.com/tholepin/thole/internal/pki"
	"github.com/tholepin/thole/internal/resources"
	"github.com/tholepin/thole/internal/testutil/testconfig"
)

func scrape(t require.TestingT, address string) (series map[string]float64, text string) {
	response, err := (&http.Client{Transport: &http.Transport{DisableKeepAlives: true}}).Get("http://" + address + "/metrics")
	require.NoError(t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	require.NoError(t, err)

	series = map[string]float64{}
	for line := range strings.Lines(string(body)) {
		if name, value, _ := strings.Cut(strings.TrimSpace(line), " "); strings.HasPrefix(name, "thole_") {
			series[name], err = strconv.ParseFloat(value, 64)
			require.NoError(t, err)
		}
	}
	return series, string(body)
}

func TestMetrics(t *testing.T) {
	env, root := reconciletest.New(t), t.TempDir()
	occupant, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.9:0")
	require.NoError(t, err)
	address := occupant.Addr().String()
	expect := func(want map[string]float64) {
		t.Helper()
		env.Eventually(func(t *assert.CollectT) {
			series, _ := scrape(t, address)
			assert.Subset(t, series, want)
		})
	}

	// A port that is taken is a Wait, and is tried again.
	kubelet := resources.ServiceStatuses.ID("kubelet")
	status := resources.ServiceStatus{}.With(resources.Running, "Adopted", time.Now())
	kubelet.Put(env, status)
	env.Start(Controller(address, env.State, root))
	env.Eventually(func(t *assert.CollectT) { assert.Contains(t, env.Wait("metrics").Reason, "address already in use") })
	require.NoError(t, occupant.Close())
	env.Eventually(func(t *assert.CollectT) { assert.Zero(t, env.Wait("metrics")) })
	expect(map[string]float64{"thole_node_ready": 0, `thole_service_restarts_total{service="kubelet"}`: 0, `thole_service_healthy{service="kubelet"}`: 0})

	// A restart or failure that is over before the next scrape still counts.
	for range 2 {
		kubelet.Put(env, status.With(resources.Waiting, "Crashed", time.Now()))
		kubelet.Put(env, status)
		kubelet.Put(env, status.WithHealth(nil, time.Now()))
	}
	passing, lasting := resources.Waits.ID("07-etcd-spec"), resources.Waits.ID("08-podnet")
	passing.Put(env, resources.Wait{Reason: "not due"})
	passing.Put(env, resources.Wait{Reason: "broken", Failing: true})
	passing.Remove(env)
	lasting.Put(env, resources.Wait{Reason: "the text of a wait", Failing: true})
	expect(map[string]float64{
		`thole_service_restarts_total{service="kubelet"}`: 2, `thole_service_healthy{service="kubelet"}`: 1,
		`thole_controller_errors_total{controller="etcd-spec"}`: 1, `thole_controller_failing{controller="podnet"}`: 1,
	})
	_, text := scrape(t, address)
	assert.NotContains(t, text, "the text of a wait")
	assert.NotContains(t, text, "thole_etcd_")
	assert.Contains(t, text, "process_resident_memory_bytes")

	node := testconfig.Node(t, machine.TypeControlPlane)
	env.SetNode(node)
	resources.Members.ID("node-1").Put(env, cluster.MemberSpec{})
	for id, state := range map[string]kubespan.PeerState{"a": kubespan.PeerStateUp, "b": kubespan.PeerStateUp, "c": kubespan.PeerStateDown} {
		resources.PeerStatuses.ID(id).Put(env, kubespan.PeerStatusSpec{State: state})
	}
	resources.EtcdSnapshots.ID("a").Put(env, resources.Snapshot{Taken: time.Unix(2000, 0), Size: 20})
	resources.EtcdSnapshots.ID("b").Put(env, resources.Snapshot{Taken: time.Unix(1000, 0), Size: 10})
	ca, err := pki.ParseCertificate(node.Machine.CA.Crt)
	require.NoError(t, err)
	want := map[string]float64{
		"thole_cluster_members": 1, `thole_kubespan_peers{state="up"}`: 2, `thole_kubespan_peers{state="down"}`: 1, `thole_kubespan_peers{state="unknown"}`: 0,
		"thole_etcd_snapshots": 2, "thole_etcd_snapshot_timestamp_seconds": 2000, "thole_etcd_snapshot_size_bytes": 20,
		`thole_certificate_expiry_timestamp_seconds{certificate="machine.ca"}`: float64(ca.NotAfter.Unix()),
	}

	// Every certificate that a control plane renders is found.
	plan, findings := node.Plan()
	require.NoError(t, findings.Err())
	certificates := plan.Services["etcd"].Files.Certificates
	for _, component := range plan.Components {
		certificates = append(certificates, component.Files.Certificates...)
	}
	require.NotEmpty(t, certificates)
	now := time.Now()
	for _, certificate := range certificates {
		want[`thole_certificate_expiry_timestamp_seconds{certificate="`+certificate.Path+`"}`] = float64(now.Add(certificate.Lifetime).Unix())
		certificate.Path = root + certificate.Path
		require.NoError(t, os.MkdirAll(filepath.Dir(certificate.Path), 0o700))
		_, _, err := fileset.EnsureCertificate(certificate, files.Private, now)
		require.NoError(t, err)
	}
	expect(want)
}
