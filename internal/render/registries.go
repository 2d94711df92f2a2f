package render

import (
	"maps"
	"slices"
	"strings"

	"github.com/tholepin/thole/internal/config"
	"github.com/tholepin/thole/internal/hostspec"
	"github.com/tholepin/thole/internal/paths"
)

// RegistryHostsDir has a folder for each registry that the config names.
const RegistryHostsDir = paths.RuntimeConfig + "/hosts"

func (n Node) registryLogins() table {
	logins := table{}
	for host, login := range n.Registries.Auth {
		logins[registryServer(host)] = table{"auth": table{
			"username": login.Username, "password": login.Password, "auth": login.Auth, "identitytoken": login.IdentityToken,
		}}
	}
	return logins
}

// registryServer returns the host that really serves a registry.
func registryServer(host string) string {
	if host == "docker.io" {
		return "registry-1.docker.io"
	}
	return host
}

func registryDir(host string) string {
	if host == "*" {
		return RegistryHostsDir + "/_default"
	}
	// containerd spells a port this way in the name of a folder.
	if i := strings.LastIndex(host, ":"); i > strings.LastIndex(host, "]") {
		host = host[:i] + "_" + host[i+1:] + "_"
	}
	return RegistryHostsDir + "/" + host
}

// RegistryHosts returns containerd's hosts.toml files, and the keys they name.
func (n Node) RegistryHosts() []hostspec.File {
	var files []hostspec.File
	security := map[string]table{}
	for _, host := range slices.Sorted(maps.Keys(n.Registries.TLS)) {
		given, dir := n.Registries.TLS[host], registryDir(host)
		security[host] = table{"skip_verify": given.InsecureSkipVerify}
		if given.CA != "" {
			security[host]["ca"] = dir + "/ca.pem"
			files = append(files, hostspec.File{Path: dir + "/ca.pem", Content: []byte(given.CA)})
		}
		if given.Client != nil {
			security[host]["client"] = dir + "/client.pem"
			files = append(files, hostspec.File{Path: dir + "/client.pem", Content: slices.Concat(given.Client.Crt, []byte("\n"), given.Client.Key), Secret: true})
		}
	}

	hosts := slices.AppendSeq(slices.Collect(maps.Keys(n.Registries.Mirrors)), maps.Keys(security))
	for _, host := range slices.Compact(slices.Sorted(slices.Values(hosts))) {
		mirror, own := n.Registries.Mirrors[host]
		if !own {
			// A folder of its own would hide the mirror for all registries from this one.
			mirror = n.Registries.Mirrors["*"]
		}
		files = append(files, hostspec.File{Path: registryDir(host) + "/hosts.toml", Content: hostsFile(mirror, security[host], security)})
	}
	return files
}

// hostsFile writes one section at a time, because containerd tries the mirrors in the file's
// order. It tries the top level last: the registry itself, or with SkipFallback the last mirror.
func hostsFile(mirror config.Mirror, top table, security map[string]table) []byte {
	section := func(endpoint config.MirrorEndpoint) table {
		settings := table{"capabilities": []string{"pull", "resolve"}, "override_path": endpoint.OverridePath}
		maps.Copy(settings, security[endpoint.Host])
		return settings
	}
	endpoints := mirror.Endpoints
	if last := len(endpoints) - 1; mirror.SkipFallback && last >= 0 {
		top = section(endpoints[last])
		top["server"], endpoints = endpoints[last].URL, endpoints[:last]
	}

	text := append(toTOML(top), "[host]\n"...)
	for _, endpoint := range endpoints {
		text = append(text, strings.TrimPrefix(string(toTOML(table{"host": table{endpoint.URL: section(endpoint)}})), "[host]\n")...)
	}
	return text
}
