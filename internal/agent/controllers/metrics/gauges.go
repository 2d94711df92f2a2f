package metrics

import (
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/siderolabs/crypto/x509"
	"github.com/siderolabs/talos/pkg/machinery/resources/kubespan"

	"github.com/tholepin/thole/internal/paths"
	"github.com/tholepin/thole/internal/pki"
	"github.com/tholepin/thole/internal/release"
	"github.com/tholepin/thole/internal/render"
	"github.com/tholepin/thole/internal/resources"
)

func gauge(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc("thole_"+name, help, labels, nil)
}

var (
	buildInfo         = gauge("build_info", "Always 1; the label has Thole's version.", "version")
	nodeReady         = gauge("node_ready", "Whether the node has all that it needs.")
	controllerFailing = gauge("controller_failing", "Whether an unfinished controller has an error, and is not merely waiting.", "controller")
	serviceHealthy    = gauge("service_healthy", "Whether a service runs and passed its last probe.", "service")
	certificateExpiry = gauge("certificate_expiry_timestamp_seconds", "When a certificate expires.", "certificate")
	clusterMembers    = gauge("cluster_members", "Nodes that discovery knows of, this one included.")
	meshPeers         = gauge("kubespan_peers", "KubeSpan peers in each state.", "state")
	snapshots         = gauge("etcd_snapshots", "Snapshots of etcd that this node keeps.")
	lastSnapshot      = gauge("etcd_snapshot_timestamp_seconds", "When the newest snapshot of etcd was taken.")
	lastSnapshotSize  = gauge("etcd_snapshot_size_bytes", "The size of the newest snapshot of etcd.")
)

// certificateFiles match the certificates that a node keeps, except its CAs'.
var certificateFiles = []string{
	paths.State + "/*.pem", paths.EtcdSecrets + "/*.pem", render.ComponentDir("*") + "/secrets/*.pem",
	paths.KubeletClientCert, paths.KubeletPKI + "/kubelet.crt", paths.KubeletPKI + "/kubelet-server-current.pem",
}

// gauges are read at each scrape.
type gauges struct {
	state resources.Reader
	root  string
}

// Describe sends nothing, which makes this an unchecked collector: its series come and go with the
// node's state.
func (gauges) Describe(chan<- *prometheus.Desc) {}

func (g gauges) Collect(out chan<- prometheus.Metric) {
	set := func(gauge *prometheus.Desc, value float64, labels ...string) {
		// This fails only for a label that is not UTF-8, which would be a file that Thole did not
		// write.
		if metric, err := prometheus.NewConstMetric(gauge, prometheus.GaugeValue, value, labels...); err == nil {
			out <- metric
		}
	}
	truth := map[bool]float64{true: 1}

	set(buildInfo, 1, release.Version())
	machine := resources.MachineStatus.Get(g.state)
	set(nodeReady, truth[machine != nil && machine.Status.Ready])
	for _, wait := range resources.Waits.List(g.state) {
		set(controllerFailing, truth[wait.Spec.Failing], controllerName(wait.ID))
	}
	for _, service := range resources.ServiceStatuses.List(g.state) {
		set(serviceHealthy, truth[service.Spec.IsHealthy()], service.ID)
	}
	for name, expiry := range g.expiries() {
		set(certificateExpiry, float64(expiry.Unix()), name)
	}

	set(clusterMembers, float64(len(resources.Members.List(g.state))))
	peers := map[kubespan.PeerState]float64{kubespan.PeerStateUnknown: 0, kubespan.PeerStateUp: 0, kubespan.PeerStateDown: 0}
	for _, peer := range resources.PeerStatuses.List(g.state) {
		peers[peer.Spec.State]++
	}
	for state, count := range peers {
		set(meshPeers, count, state.String())
	}

	if resources.ControlPlane(g.state) == nil {
		return
	}
	kept, newest := resources.EtcdSnapshots.List(g.state), &resources.Snapshot{}
	for _, snapshot := range kept {
		if snapshot.Spec.Taken.After(newest.Taken) {
			newest = snapshot.Spec
		}
	}
	if set(snapshots, float64(len(kept))); len(kept) > 0 {
		set(lastSnapshot, float64(newest.Taken.Unix()))
		set(lastSnapshotSize, float64(newest.Size))
	}
}

// expiries returns when each certificate expires, by the path of its file or, for a CA, by its
// config field.
func (g gauges) expiries() map[string]time.Time {
	expiries := map[string]time.Time{}
	add := func(name string, text []byte) {
		if certificate, err := pki.ParseCertificate(text); err == nil {
			expiries[name] = certificate.NotAfter
		}
	}
	for _, pattern := range certificateFiles {
		matches, _ := filepath.Glob(g.root + pattern) // The patterns are valid.
		for _, path := range matches {
			text, _ := os.ReadFile(path) // A file that has just been removed is skipped.
			add(strings.TrimPrefix(path, g.root), text)
		}
	}

	model := resources.Model.Get(g.state)
	if model == nil {
		return expiries
	}
	cas := map[string]*x509.PEMEncodedCertificateAndKey{"machine.ca": model.Machine.CA, "cluster.ca": model.Cluster.CA}
	if model.ControlPlane != nil {
		cas["cluster.etcd.ca"], cas["cluster.aggregatorCA"] = model.ControlPlane.Etcd.CA, model.ControlPlane.AggregatorCA
	}
	for field, ca := range cas {
		if ca != nil {
			add(field, ca.Crt)
		}
	}
	return expiries
}
