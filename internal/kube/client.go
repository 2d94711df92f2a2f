// Package kube is Thole's access to the Kubernetes API: it makes every client, watches objects,
// and has the cache of Nodes that all controllers share.
//
// The cache keeps a summary of each object and never the whole, so that it stays small
// in a large cluster.
package kube

import (
	"crypto/tls"
	"fmt"
	"net/http"

	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/tholepin/thole/internal/pki"
	"github.com/tholepin/thole/internal/resources"
)

// FieldManager is the name that the agent's writes are recorded under.
const FieldManager = "thole"

// noRateLimit turns off client-go's rate limit: the API server has its own flow control.
const noRateLimit = -1

// Config returns the settings of the agent's clients. Clients with the same credentials
// share one connection.
func Config(access resources.Access) *rest.Config {
	return &rest.Config{
		Host:            access.Server,
		UserAgent:       FieldManager,
		WarningHandler:  rest.NoWarnings{},
		QPS:             noRateLimit,
		TLSClientConfig: rest.TLSClientConfig{CAData: []byte(access.CAs), CertData: []byte(access.Certificate), KeyData: []byte(access.Certificate)},
	}
}

// Client returns a typed client with the agent's credentials.
func Client(access resources.Access) (kubernetes.Interface, error) { return ClientFor(Config(access)) }

// ClientFor returns a typed client with other settings, such as those of a kubeconfig.
func ClientFor(config *rest.Config) (kubernetes.Interface, error) {
	config = rest.CopyConfig(config)
	config.QPS = noRateLimit
	client, err := kubernetes.NewForConfig(config)
	if err != nil {
		return nil, clientError(config.Host, err)
	}
	return client, nil
}

// DynamicClient returns a client for objects of any kind.
func DynamicClient(config *rest.Config) (dynamic.Interface, error) {
	client, err := dynamic.NewForConfig(config)
	if err != nil {
		return nil, clientError(config.Host, err)
	}
	return client, nil
}

// UnsharedClient is Client with a connection of its own, which the caller must close.
func UnsharedClient(access resources.Access) (client kubernetes.Interface, closeConnection func(), err error) {
	config := Config(access)
	// Setting a proxy function keeps client-go from reusing a cached transport.
	config.Proxy = utilnet.NewProxierWithNoProxyCIDR(http.ProxyFromEnvironment)
	connection, err := rest.HTTPClientFor(config)
	if err == nil {
		client, err = kubernetes.NewForConfigAndClient(config, connection)
	}
	if err != nil {
		return nil, nil, clientError(access.Server, err)
	}
	return client, func() { utilnet.CloseIdleConnectionsFor(connection.Transport) }, nil
}

func clientError(server string, cause error) error {
	return fmt.Errorf("make a client for %s: %w", server, cause)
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
