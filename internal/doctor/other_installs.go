//go:build linux

package doctor

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"github.com/tholepin/thole/internal/host/files"
	"github.com/tholepin/thole/internal/hostspec"
	"github.com/tholepin/thole/internal/paths"
	"github.com/tholepin/thole/internal/pki"
)

const removeKubernetes = "take this host out of that cluster first, as with 'kubeadm reset' or its own uninstaller, and disable its service"

// otherKubernetes are the names of processes that are, or embed, a kubelet.
var otherKubernetes = []string{"kubelet", "k3s-server", "k3s-agent", "k0s", "rke2", "kubelite"}

type process struct {
	pid  int
	name string
}

func (p process) String() string { return fmt.Sprintf("%s (process %d)", p.name, p.pid) }

// otherInstalls are the traces of another Kubernetes or etcd on the host.
type otherInstalls struct {
	processes []process
	// kubeletCertificate is the kubelet client certificate on disk, from whichever cluster.
	kubeletCertificate []byte
	staticPods         []string
	etcdData           bool
}

func findOtherInstalls() (otherInstalls, error) {
	var found otherInstalls
	found.kubeletCertificate, _ = os.ReadFile(paths.KubeletClientCert) // Only root can.
	for _, name := range []string{"etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler"} {
		if path := paths.KubeletManifests + "/" + name + ".yaml"; files.Exists(path) {
			found.staticPods = append(found.staticPods, path)
		}
	}
	var data unix.Stat_t
	found.etcdData = unix.Stat(paths.EtcdData+"/member", &data) == nil && !hostspec.IsEtcdUser(int(data.Uid))

	all, err := procfs.AllProcs()
	// Errors are ignored: a process can exit while it is being read.
	for _, candidate := range all {
		name, _ := candidate.Comm()
		if name != "etcd" && !slices.Contains(otherKubernetes, name) {
			continue
		}
		args, _ := candidate.CmdLine()
		status, _ := candidate.NewStatus()
		// A process in a nested PID namespace belongs to a container or a local cluster, and
		// does not conflict.
		if len(args) > 0 && !strings.HasPrefix(args[0], paths.Programs+"/") && len(status.NSpids) <= 1 {
			found.processes = append(found.processes, process{candidate.PID, name})
		}
	}
	return found, err
}

func (s Subject) checkOtherInstalls(host facts) Findings {
	var found Findings
	others := host.otherInstalls
	etcdSeverity, runsEtcd := s.severityFor(controlPlane)

	if i := slices.IndexFunc(others.processes, func(p process) bool { return p.name != "etcd" }); i >= 0 {
		found = append(found, Finding{ID: "other-kubernetes", Severity: Error, Message: "another Kubernetes runs here: " + others.processes[i].String(), Remedy: removeKubernetes})
	}
	if i := slices.IndexFunc(others.processes, func(p process) bool { return p.name == "etcd" }); i >= 0 && runsEtcd {
		found = append(found, Finding{
			ID: "other-etcd", Severity: Warning, Message: "another etcd runs here: " + others.processes[i].String(),
			Remedy: "stop it, or keep it off ports 2379 and 2380 and out of " + paths.EtcdData,
		})
	}
	if others.etcdData && runsEtcd && !host.configured {
		found = append(found, Finding{
			ID: "other-etcd-data", Severity: etcdSeverity, Message: paths.EtcdData + " has the data of another etcd, and a control plane needs that folder",
			Remedy: "stop that etcd, and move the folder away",
		})
	}
	if len(others.staticPods) > 0 && (s.Model == nil || !s.Model.Kubelet.NoManifestsFolder) {
		found = append(found, Finding{
			ID: "other-static-pods", Severity: Warning, Message: "the kubelet would start another cluster's control plane from " + strings.Join(others.staticPods, ", "),
			Remedy: "move those files away",
		})
	}
	if severity, foreign := s.foreignKubeletCertificate(others.kubeletCertificate); foreign && !host.configured {
		found = append(found, Finding{ID: "other-kubelet-data", Severity: severity, Message: paths.KubeletPKI + " has the credentials of another cluster's kubelet", Remedy: removeKubernetes})
	}
	return found
}

// foreignKubeletCertificate reports whether a certificate is, or with no config may
// be, from another cluster, and with what severity.
func (s Subject) foreignKubeletCertificate(text []byte) (Severity, bool) {
	certificate, err := pki.ParseCertificate(text)
	if err != nil || s.Model == nil {
		return Warning, err == nil
	}
	_, err = pki.Verify(text, pki.Bundle(s.Model.Cluster.AcceptedCAs), certificate.NotAfter.Add(-time.Second))
	return Error, err != nil
}
