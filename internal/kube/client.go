// Package kube is the agent's access to the Kubernetes API: clients, a list-and-watch
// loop, and a cache of the Nodes that all controllers share.
//
// The cache keeps a summary of each object and never the whole, so that it stays small
// in a large cluster.
package kube

import (
	"crypto/tls"
	"fmt"

	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/tholepin/thole/internal/pki"
	"github.com/tholepin/thole/internal/resources"
)

// FieldManager is the name that the agent's writes are recorded under.
const FieldManager = "thole"

// Config returns the settings of a client. Clients with the same credentials
// share one connection.
func Config(access resources.Access) *rest.Config {
	return &rest.Config{
		Host:           access.Server,
		UserAgent:      FieldManager,
		WarningHandler: rest.NoWarnings{},
		// No client-side rate limit: the API server has its own flow control.
		QPS:             -1,
		TLSClientConfig: rest.TLSClientConfig{CAData: []byte(access.CAs), CertData: []byte(access.Certificate), KeyData: []byte(access.Certificate)},
	}
}

// Client returns a typed client.
func Client(access resources.Access) (kubernetes.Interface, error) {
	client, err := kubernetes.NewForConfig(Config(access))
	if err != nil {
		return nil, fmt.Errorf("make a client for %s: %w", access.Server, err)
	}
	return client, nil
}

// TLS returns client settings that work for any API server of the cluster at any
// address, since all their certificates name localhost.
func TLS(access resources.Access) (*tls.Config, error) {
	pair, err := tls.X509KeyPair([]byte(access.Certificate), []byte(access.Certificate))
	if err != nil {
		return nil, fmt.Errorf("read the agent's Kubernetes certificate: %w", err)
	}
	return &tls.Config{Certificates: []tls.Certificate{pair}, RootCAs: pki.Pool([]byte(access.CAs)), ServerName: "localhost", MinVersion: tls.VersionTLS12}, nil
}
