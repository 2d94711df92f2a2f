// Package clientconfig reads kubeconfigs and talosconfigs (the same kind of file for
// the Talos API) that came from a cluster, and merges them into the user's own.
//
// Such a file is not trusted: a kubeconfig may not name a program to run or a local
// file to read. A merge only adds, and changes no existing entry.
package clientconfig

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"reflect"
	"strconv"
	"strings"

	"github.com/siderolabs/talos/pkg/machinery/constants"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/clientcmd/api"
	apiv1 "k8s.io/client-go/tools/clientcmd/api/v1"
	"sigs.k8s.io/yaml"
)

// Kubeconfig is a kubeconfig with a single context, whose credentials are all inline.
type Kubeconfig struct{ config *api.Config }

// ParseKubeconfig reads the current context of a kubeconfig. An endpoint, if
// given, replaces its server.
func ParseKubeconfig(text []byte, endpoint string) (Kubeconfig, error) {
	config, err := clientcmd.Load(text)
	if err != nil {
		// The parser's error is dropped because it can quote a private key.
		return Kubeconfig{}, errors.New("it is not a kubeconfig")
	}
	if err := api.MinifyConfig(config); err != nil {
		return Kubeconfig{}, err
	}
	context := config.Contexts[config.CurrentContext]
	cluster, user := config.Clusters[context.Cluster], config.AuthInfos[context.AuthInfo]
	if cluster == nil || user == nil {
		return Kubeconfig{}, fmt.Errorf("context %q lacks a cluster or a user", config.CurrentContext)
	}
	if user.Exec != nil || user.AuthProvider != nil || user.TokenFile+user.ClientKey+user.ClientCertificate+cluster.CertificateAuthority != "" {
		return Kubeconfig{}, fmt.Errorf("context %q names a program or a local file; its credentials must be inline", config.CurrentContext)
	}
	if endpoint != "" {
		cluster.Server, err = ServerURL(endpoint)
	}
	return Kubeconfig{config}, err
}

// ServerURL turns the address of a Kubernetes API (a host, a host and port, or a URL)
// into an https URL.
func ServerURL(endpoint string) (string, error) {
	server := endpoint
	if !strings.Contains(server, "://") {
		if _, _, err := net.SplitHostPort(server); err != nil {
			if addr, err := netip.ParseAddr(strings.Trim(server, "[]")); err == nil {
				server = addr.String()
			}
			server = net.JoinHostPort(server, strconv.Itoa(constants.DefaultControlPlanePort))
		}
		server = "https://" + server
	}
	if parsed, err := url.Parse(server); err != nil || parsed.Scheme != "https" || parsed.Hostname() == "" {
		return "", fmt.Errorf("the Kubernetes endpoint %q is not a host, a host and port, or an https URL", endpoint)
	}
	return server, nil
}

// REST returns the settings of a client.
func (k Kubeconfig) REST() (*rest.Config, error) {
	return clientcmd.NewDefaultClientConfig(*k.config, nil).ClientConfig()
}

// Bytes returns the text of the kubeconfig.
func (k Kubeconfig) Bytes() ([]byte, error) { return clientcmd.Write(*k.config) }

// MergeKubeconfig adds the current context of one kubeconfig to another, which
// may be empty. It returns the result, and the name that the context has there.
func MergeKubeconfig(existing, added []byte) (merged []byte, name string, err error) {
	into, err := clientcmd.Load(existing)
	// Load accepts any YAML mapping. The strict parse keeps an unrelated file, named by
	// mistake, from being overwritten.
	if err != nil || yaml.UnmarshalStrict(existing, new(apiv1.Config)) != nil {
		return nil, "", errors.New("it is not a kubeconfig")
	}
	parsed, err := ParseKubeconfig(added, "")
	if err != nil {
		return nil, "", err
	}
	from := parsed.config
	context := from.Contexts[from.CurrentContext]
	context.Cluster = addEntry(into.Clusters, context.Cluster, from.Clusters[context.Cluster])
	context.AuthInfo = addEntry(into.AuthInfos, context.AuthInfo, from.AuthInfos[context.AuthInfo])
	name = addEntry(into.Contexts, from.CurrentContext, context)
	if into.CurrentContext == "" {
		into.CurrentContext = name
	}
	merged, err = clientcmd.Write(*into)
	return merged, name, err
}

// addEntry stores an entry under the first of wanted, wanted-1, wanted-2... that is
// free or already has an equal entry, and returns that name.
func addEntry[T any](entries map[string]*T, wanted string, entry *T) string {
	for name, i := wanted, 1; ; name, i = fmt.Sprintf("%s-%d", wanted, i), i+1 {
		if taken, exists := entries[name]; !exists || reflect.DeepEqual(taken, entry) {
			entries[name] = entry
			return name
		}
	}
}
