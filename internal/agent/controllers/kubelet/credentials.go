package kubelet

import (
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/tholepin/thole/internal/config"
	"github.com/tholepin/thole/internal/host/files"
	"github.com/tholepin/thole/internal/paths"
	"github.com/tholepin/thole/internal/pki"
	"github.com/tholepin/thole/internal/render"
	"github.com/tholepin/thole/internal/resources"
)

var pkiAccess = files.Access{Mode: 0o700}

// Conflict refuses a first config on a host whose kubelet belongs to another cluster.
func Conflict(current *render.Node, next render.Node, findings *config.Findings) {
	text, err := os.ReadFile(paths.KubeletClientCert)
	if current != nil || err != nil {
		return
	}
	// Verify at a time when the certificate was valid: an expired one still belongs to this
	// cluster.
	if certificate, err := pki.ParseCertificate(text); err == nil {
		if _, err := pki.Verify(text, pki.Bundle(next.Cluster.AcceptedCAs), certificate.NotAfter.Add(-time.Second)); err != nil {
			findings.Refuse("cluster.ca", "%s holds the credentials of another cluster's kubelet; take this host out of that cluster first", paths.KubeletPKI)
		}
	}
}

// BeforeStart returns the hook that runs before the kubelet starts. It replaces stale credentials
// and checkpoints, which the kubelet would otherwise keep using.
func BeforeStart(r resources.Reader) func(resources.ServiceSpec) error {
	return func(spec resources.ServiceSpec) error {
		node := resources.Node(r)
		if node == nil {
			return errNoConfig
		}
		if err := eachCheckpoint(spec, checkpoint.dropIfStale); err != nil {
			return err
		}
		if !node.Kubelet.SkipRegistration {
			if err := checkClientCertificate(node); err != nil {
				return err
			}
		}
		return writeServingPair(node.Name())
	}
}

func identity(node *render.Node) pki.Request {
	return pki.Request{CommonName: "system:node:" + node.Name(), Organizations: []string{"system:nodes"}, Client: true, Lifetime: pki.Year}
}

func checkClientCertificate(node *render.Node) error {
	text, _ := os.ReadFile(paths.KubeletClientCert)
	if kept, err := pki.Verify(text, pki.Bundle(node.Cluster.AcceptedCAs), time.Now()); err == nil && kept.Subject.CommonName == identity(node).CommonName {
		return nil
	}
	if err := os.RemoveAll(paths.KubeletPKI); err != nil || node.ControlPlane == nil {
		return err
	}
	ca, err := pki.ParseCA(node.Cluster.CA)
	if err == nil {
		text, err = ca.Issue(identity(node), time.Now())
	}
	if err != nil {
		return fmt.Errorf("issue the kubelet's certificate: %w", err)
	}
	return writeClientCertificate(text)
}

// writeClientCertificate writes the certificate and points a symlink at it, which is the layout
// that the kubelet uses when it renews.
func writeClientCertificate(text []byte) error {
	const name = "kubelet-client-first.pem"
	if err := errors.Join(files.MakeDir(paths.KubeletPKI, pkiAccess), files.Write(paths.KubeletPKI+"/"+name, text, files.Private)); err != nil {
		return err
	}
	return errors.Join(files.Remove(paths.KubeletClientCert), os.Symlink(name, paths.KubeletClientCert))
}

// writeServingPair writes the self-signed serving certificate that the kubelet would otherwise
// generate. This one has the node's current name, and saves the time that two RSA keys take.
func writeServingPair(name string) error {
	text, err := pki.SelfSigned(pki.Request{CommonName: name, Hosts: []string{name}, Server: true, Lifetime: pki.Year}, time.Now())
	if err != nil {
		return err
	}
	pair := pki.Split(text)
	return errors.Join(files.MakeDir(paths.KubeletPKI, pkiAccess),
		files.Write(paths.KubeletPKI+"/kubelet.key", pair.Key, files.Private), files.Write(paths.KubeletPKI+"/kubelet.crt", pair.Crt, files.Private))
}
