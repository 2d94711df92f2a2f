package kubelet

import (
	"errors"
	"os"
	"path/filepath"
	"time"

	"github.com/tholepin/thole/internal/config"
	"github.com/tholepin/thole/internal/host/files"
	"github.com/tholepin/thole/internal/paths"
	"github.com/tholepin/thole/internal/pki"
	"github.com/tholepin/thole/internal/render"
	"github.com/tholepin/thole/internal/resources"
)

// Conflict refuses a first config on a host whose kubelet belongs to another cluster.
func Conflict(current *render.Node, next render.Node, findings *config.Findings) {
	text, err := os.ReadFile(paths.KubeletClientCert)
	if current != nil || err != nil {
		return
	}
	// One that has merely expired is still this cluster's.
	if certificate, err := pki.ParseCertificate(text); err == nil {
		if _, err := pki.Verify(text, pki.Bundle(next.Cluster.AcceptedCAs), certificate.NotAfter.Add(-time.Second)); err != nil {
			findings.Refuse("cluster.ca", "%s holds the credentials of another cluster's kubelet; take this host out of that cluster first", paths.KubeletPKI)
		}
	}
}

// BeforeStart returns the step that replaces credentials that the kubelet would
// keep using although they no longer fit.
func BeforeStart(r resources.Reader) func(resources.ServiceSpec) error {
	return func(resources.ServiceSpec) error {
		node := resources.Node(r)
		if node == nil {
			return errors.New("the config is gone")
		}
		// The kubelet makes its serving pair again, with the node's current name.
		if err := errors.Join(files.Remove(paths.KubeletPKI+"/kubelet.crt"), files.Remove(paths.KubeletPKI+"/kubelet.key")); err != nil {
			return err
		}
		if node.Kubelet.SkipRegistration {
			return nil
		}

		request := pki.Request{CommonName: "system:node:" + node.Name(), Organizations: []string{"system:nodes"}, Client: true, Lifetime: pki.Year}
		text, _ := os.ReadFile(paths.KubeletClientCert)
		if kept, err := pki.Verify(text, pki.Bundle(node.Cluster.AcceptedCAs), time.Now()); err == nil && kept.Subject.CommonName == request.CommonName {
			return nil
		}
		if err := os.RemoveAll(paths.KubeletPKI); err != nil || node.ControlPlane == nil {
			return err
		}
		return issue(pki.Certificate{Request: request, CA: node.Cluster.CA, Path: paths.KubeletPKI + "/kubelet-client-first.pem"})
	}
}

// issue links to the certificate, as the kubelet does when it renews.
func issue(certificate pki.Certificate) error {
	if err := files.MakeDir(paths.KubeletPKI, files.Access{Mode: 0o700}); err != nil {
		return err
	}
	if _, _, err := certificate.Keep(files.Private, time.Now()); err != nil {
		return err
	}
	return os.Symlink(filepath.Base(certificate.Path), paths.KubeletClientCert)
}
