// Package credentials issues and renews the agent's own certificates: those of the Talos API, and
// the one with which it reaches Kubernetes.
//
// A worker has no CA key, so it gets its API certificate from trustd, Talos's signing service on
// each control plane. Certificates are renewed at half their lifetime. They are stored, so that a
// restart issues nothing and a worker can serve its API while the control planes are down.
package credentials

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"time"

	"github.com/siderolabs/crypto/x509"
	"github.com/siderolabs/talos/pkg/machinery/resources/secrets"
	"github.com/siderolabs/talos/pkg/machinery/role"

	"github.com/tholepin/thole/internal/agent/reconcile"
	"github.com/tholepin/thole/internal/host/files"
	"github.com/tholepin/thole/internal/host/fileset"
	"github.com/tholepin/thole/internal/host/store"
	"github.com/tholepin/thole/internal/pki"
	"github.com/tholepin/thole/internal/render"
	"github.com/tholepin/thole/internal/resources"
)

const (
	serverEntry = "api-server.pem"
	clientEntry = "api-client.pem"
)

// Talos publishes the certificates of the Talos API. A control plane issues its own, and a worker
// asks a control plane's trustd.
func Talos(disk *store.Store, now func() time.Time) reconcile.Controller {
	return reconcile.Controller{
		Name:    "api-certificates",
		Inputs:  resources.NodeAnd(resources.Endpoints),
		Outputs: []resources.Ref{resources.APICerts},
		Reconcile: func(_ context.Context, p *reconcile.Pass) error {
			node := resources.Node(p)
			if node == nil {
				return nil
			}
			request := pki.Request{CommonName: node.FQDN(), Hosts: node.APINames(), Server: true, Lifetime: pki.Day}
			if node.ControlPlane != nil {
				return issueOwn(p, disk, node, request, now())
			}
			return askTrustd(p, disk, node, request, now())
		},
	}
}

func issueOwn(p *reconcile.Pass, disk *store.Store, node *render.Node, request pki.Request, now time.Time) error {
	server, err1 := ensureCertificate(p, disk, serverEntry, pki.Certificate{CA: node.Machine.CA, Request: request}, now)
	client, err2 := ensureCertificate(p, disk, clientEntry, pki.Certificate{CA: node.Machine.CA, Request: pki.Request{
		CommonName: node.FQDN(), Organizations: []string{string(role.Impersonator)}, Client: true, Lifetime: pki.Day,
	}}, now)
	if server != nil && client != nil {
		resources.APICerts.Put(p, secrets.APICertsSpec{AcceptedCAs: node.Machine.AcceptedCAs, Server: pki.Split(server), Client: pki.Split(client)})
	}
	return errors.Join(err1, err2)
}

// ensureCertificate returns the stored certificate, issuing or renewing it if due, and schedules a
// pass for its renewal. It may return both a certificate and an error: one that could not be stored
// still works, and a node with a full disk needs its API most.
func ensureCertificate(p *reconcile.Pass, disk *store.Store, entry string, certificate pki.Certificate, now time.Time) ([]byte, error) {
	_, _ = read(disk, entry) // Called only to report a damaged file, which Keep then replaces.
	certificate.Path = disk.Path(entry)
	text, due, err := fileset.EnsureCertificate(certificate, files.Private, now)
	if err == nil {
		p.At(time.Now().Add(due.Sub(now)))
	}
	return text, err
}

// read returns a stored certificate with its key, or nil if it is missing or damaged.
func read(disk *store.Store, entry string) ([]byte, error) {
	return disk.ReadValid(entry, func(text []byte) error {
		_, err := tls.X509KeyPair(text, text)
		return err
	})
}

// IssuedName returns the node's name in its stored API certificate, or "" if there is none.
func IssuedName(disk *store.Store) string {
	text, _ := disk.Read(serverEntry) // An unreadable file fails to parse below.
	certificate, err := pki.ParseCertificate(text)
	if err != nil {
		return ""
	}
	return certificate.Subject.CommonName
}

func askTrustd(p *reconcile.Pass, disk *store.Store, node *render.Node, request pki.Request, now time.Time) error {
	stored, err := read(disk, serverEntry)
	if err != nil {
		return err
	}
	accepted := pki.Bundle(node.Machine.AcceptedCAs)
	if _, err := pki.Verify(stored, accepted, now); err == nil {
		resources.APICerts.Put(p, secrets.APICertsSpec{AcceptedCAs: node.Machine.AcceptedCAs, Server: pki.Split(stored)})
	}

	// During a CA rotation several CAs are accepted. Renew unless the certificate is from the one
	// that now issues.
	issuers := node.Machine.AcceptedCAs
	if node.Machine.CA != nil {
		issuers = []*x509.PEMEncodedCertificate{{Crt: node.Machine.CA.Crt}}
	}
	if due := pki.RenewAt(stored, request, pki.Bundle(issuers), now); due.After(now) {
		p.At(time.Now().Add(due.Sub(now)))
		return nil
	}

	client := trustdClient{Hosts: resources.ControlPlaneHosts(p), Token: node.Machine.Token, Accepted: accepted, Issuers: pki.Bundle(issuers), Request: request}
	if len(client.Hosts) == 0 {
		return reconcile.Waiting("the address of a control plane")
	}
	_, err = p.Go(reconcile.Task{Name: "trustd", Key: []any{client, stored}, Work: func(ctx context.Context, _ func()) error {
		issued, err := client.certificate(ctx)
		if err != nil {
			return fmt.Errorf("get this worker's API certificate: %w", err)
		}
		return disk.Write(serverEntry, issued)
	}})
	if err != nil {
		return err
	}
	return reconcile.Waiting("a certificate from a control plane")
}
