package config

import (
	"crypto/tls"
	"encoding/base64"
	"maps"
	"net/url"
	"regexp"
	"slices"
	"strings"
)

// registryHost matches a registry's host. It is strict because the host becomes a folder's name.
var registryHost = regexp.MustCompile(`^(\*|(\w[\w.-]*|\[[0-9a-fA-F:]+\])(:\d+)?)$`)

// Secret returns a user and a password, or no user and an identity token.
func (a RegistryAuth) Secret() (user, secret string) {
	switch {
	case a.Username != "":
		return a.Username, a.Password
	case a.IdentityToken != "":
		return "", a.IdentityToken
	default:
		user, secret, _ = decodeAuth(a.Auth)
		return user, secret
	}
}

func decodeAuth(auth string) (user, password string, ok bool) {
	text, err := base64.StdEncoding.DecodeString(auth)
	if err != nil {
		return "", "", false
	}
	return strings.Cut(string(text), ":")
}

func (r reader) registries() Registries {
	model := Registries{Mirrors: map[string]Mirror{}, Auth: map[string]RegistryAuth{}, TLS: map[string]RegistryTLS{}}
	const field = "machine.registries"

	mirrors := r.RegistryMirrorConfigs()
	for _, host := range slices.Sorted(maps.Keys(mirrors)) {
		mirror := Mirror{SkipFallback: mirrors[host].SkipFallback()}
		for _, endpoint := range mirrors[host].Endpoints() {
			address, err := url.Parse(endpoint.Endpoint())
			if err != nil || address.Scheme != "http" && address.Scheme != "https" || !registryHost.MatchString(address.Host) || address.User != nil {
				r.Refuse(field+".mirrors."+host, "an endpoint is an http:// or https:// URL, with no login in it")
				continue
			}
			mirror.Endpoints = append(mirror.Endpoints, MirrorEndpoint{URL: address.String(), Host: address.Host, OverridePath: endpoint.OverridePath()})
		}
		if len(mirrors[host].Endpoints()) == 0 && mirror.SkipFallback {
			r.Refuse(field+".mirrors."+host, "skipFallback needs an endpoint")
		}
		model.Mirrors[host] = mirror
	}

	logins := r.RegistryAuthConfigs()
	for _, host := range slices.Sorted(maps.Keys(logins)) {
		login := logins[host]
		// containerd would quote a malformed login in the error of every pull.
		if _, _, ok := decodeAuth(login.Auth()); !ok && login.Auth() != "" {
			r.Refuse(field+".config."+host+".auth.auth", "must be USER:PASSWORD in base64; or use username and password")
		}
		model.Auth[host] = RegistryAuth{Username: login.Username(), Password: login.Password(), Auth: login.Auth(), IdentityToken: login.IdentityToken()}
	}

	secured := r.RegistryTLSConfigs()
	for _, host := range slices.Sorted(maps.Keys(secured)) {
		security := RegistryTLS{CA: string(secured[host].CA()), Client: secured[host].ClientIdentity(), InsecureSkipVerify: secured[host].InsecureSkipVerify()}
		if security.CA != "" {
			r.certificate(field+".config."+host+".tls.ca", []byte(security.CA))
		}
		if security.Client != nil {
			if _, err := tls.X509KeyPair(security.Client.Crt, security.Client.Key); err != nil {
				r.Refuse(field+".config."+host+".tls.clientIdentity", "%v", err)
			}
		}
		model.TLS[host] = security
	}

	hosts := slices.AppendSeq(slices.AppendSeq(slices.Collect(maps.Keys(model.Mirrors)), maps.Keys(model.Auth)), maps.Keys(model.TLS))
	for _, host := range slices.Sorted(slices.Values(hosts)) {
		if !registryHost.MatchString(host) {
			r.Refuse(field, "%q is not a registry's host such as docker.io or example.com:5000", host)
		}
	}
	return model
}
