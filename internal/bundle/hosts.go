package bundle

import (
	"cmp"
	"crypto/tls"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"path"
	"strings"
	"time"

	"github.com/containerd/containerd/v2/core/remotes/docker"
	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"

	"github.com/tholepin/thole/internal/config"
	"github.com/tholepin/thole/internal/host/download"
)

const (
	dockerHub       = "docker.io"
	dockerHubServer = "registry-1.docker.io"
	// answerTimeout limits the wait for a server, so that the next mirror is tried if one hangs.
	answerTimeout = 30 * time.Second
)

// Access is what a machine config says about reaching registries and other servers.
type Access struct {
	Env          map[string]string
	TrustedRoots []string
	Registries   config.Registries
	// DockerLogins adds the logins that this user has given to Docker.
	DockerLogins bool
}

// AccessOf returns the settings of a config, which may be nil.
func AccessOf(model *config.Model, dockerLogins bool) Access {
	model = cmp.Or(model, &config.Model{})
	return Access{Env: model.Env, TrustedRoots: model.TrustedRoots, Registries: model.Registries, DockerLogins: dockerLogins}
}

// registryAccess applies a machine config's mirrors, TLS settings and logins to a
// pull. It must agree with the files that package render writes for a node's
// containerd.
type registryAccess struct {
	Access
	// transport, if set, replaces the config's proxy and TLS settings.
	transport http.RoundTripper
}

// hosts returns the servers to ask for a registry's images, in order.
func (r registryAccess) hosts(registry string) ([]docker.RegistryHost, error) {
	mirror, own := r.Registries.Mirrors[registry]
	if !own {
		mirror = r.Registries.Mirrors["*"]
	}
	var hosts []docker.RegistryHost
	for _, endpoint := range mirror.Endpoints {
		address, err := url.Parse(endpoint.URL)
		if err != nil {
			return nil, fmt.Errorf("parse a mirror of %s: %w", registry, err)
		}
		prefix := strings.TrimSuffix(path.Clean("/"+address.Path), "/")
		if !endpoint.OverridePath && !strings.HasSuffix(prefix, "/v2") {
			prefix += "/v2"
		}
		hosts = append(hosts, r.host(address.Scheme, address.Host, prefix, r.Registries.TLS[endpoint.Host]))
	}
	if mirror.SkipFallback {
		return hosts, nil
	}

	server, _ := docker.DefaultHost(registry) // It never fails.
	origin := r.host("https", server, "/v2", r.Registries.TLS[registry])
	if local, _ := docker.MatchLocalhost(server); local {
		origin.Client.Transport = docker.NewHTTPFallback(origin.Client.Transport)
	}
	return append(hosts, origin), nil
}

func (r registryAccess) host(scheme, server, prefix string, security config.RegistryTLS) docker.RegistryHost {
	client := &http.Client{Transport: r.transport}
	if r.transport == nil {
		client.Transport = r.newTransport(security)
	}
	return docker.RegistryHost{
		Client: client, Scheme: scheme, Host: server, Path: prefix, Capabilities: docker.HostCapabilityPull | docker.HostCapabilityResolve,
		Authorizer: docker.NewDockerAuthorizer(docker.WithAuthClient(client), docker.WithAuthCreds(r.login)),
	}
}

func (r registryAccess) newTransport(security config.RegistryTLS) *http.Transport {
	transport := download.Transport(r.Env, append([]string{security.CA}, r.TrustedRoots...))
	transport.DialContext = (&net.Dialer{Timeout: answerTimeout}).DialContext
	transport.TLSHandshakeTimeout, transport.ResponseHeaderTimeout = answerTimeout, answerTimeout
	transport.TLSClientConfig.InsecureSkipVerify = security.InsecureSkipVerify
	if security.Client != nil {
		pair, _ := tls.X509KeyPair(security.Client.Crt, security.Client.Key) // A config with a bad pair is refused.
		transport.TLSClientConfig.Certificates = []tls.Certificate{pair}
	}
	return transport
}

// login returns the config's login for a server, or else the one that Docker has.
func (r registryAccess) login(server string) (user, secret string, err error) {
	registry := server
	if server == dockerHubServer {
		registry = dockerHub
	}
	for _, key := range []string{server, registry} {
		if login, given := r.Registries.Auth[key]; given {
			user, secret = login.Secret()
			return user, secret, nil
		}
	}

	if !r.DockerLogins {
		return "", "", nil
	}
	target, err := name.NewRegistry(registry)
	if err != nil {
		return "", "", err
	}
	source, err := authn.DefaultKeychain.Resolve(target)
	if err != nil {
		return "", "", fmt.Errorf("read Docker's login for %s: %w", registry, err)
	}
	stored, err := source.Authorization()
	if err != nil {
		return "", "", fmt.Errorf("read Docker's login for %s: %w", registry, err)
	}
	if stored.IdentityToken != "" {
		return "", stored.IdentityToken, nil
	}
	return stored.Username, stored.Password, nil
}
