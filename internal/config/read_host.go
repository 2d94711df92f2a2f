package config

import (
	"cmp"
	"fmt"
	"io/fs"
	"maps"
	"net/netip"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/tholepin/thole/internal/paths"
)

func (r reader) env() map[string]string {
	env := map[string]string{}
	maps.Copy(env, r.Machine().Env())
	maps.Copy(env, r.Environment().Variables())
	for _, name := range slices.Sorted(maps.Keys(env)) {
		if name == "" || strings.ContainsAny(name, "=\x00") || strings.ContainsRune(env[name], 0) {
			r.Refuse("machine.env", "a variable needs a name without \"=\", and neither it nor its value can contain a NUL character")
		}
	}
	return env
}

func (r reader) trustedRoots() []string {
	roots := r.TrustedRoots().ExtraTrustedRootCertificates()
	for _, root := range roots {
		r.certificate("TrustedRootsConfig.certificates", []byte(root))
	}
	return roots
}

var (
	settingName = regexp.MustCompile(`^[\w:@+-]+([./][\w:@+-]+)+$`)
	moduleName  = regexp.MustCompile(`^\w[\w-]*$`)
	fileName    = regexp.MustCompile(`^\w[\w.-]*$`)
)

func (r reader) hostChanges() (HostChanges, Runtime) {
	machine := r.Machine()
	changes := HostChanges{Sysctls: r.settings("machine.sysctls", machine.Sysctls()), Sysfs: r.settings("machine.sysfs", machine.Sysfs())}
	runtime := Runtime{BaseSpec: machine.BaseRuntimeSpecOverrides()}

	for i, module := range machine.Kernel().Modules() {
		if !moduleName.MatchString(module.Name()) {
			r.Refuse(fmt.Sprintf("machine.kernel.modules[%d].name", i), "%q is not the name of a module", module.Name())
		}
		changes.Modules = append(changes.Modules, Module{Name: module.Name(), Parameters: module.Parameters()})
	}

	given, _ := machine.Files() // It has no way to fail.
	for i, one := range given {
		file := File{
			Field: fmt.Sprintf("machine.files[%d]", i), Path: path.Clean(one.Path()), Content: one.Content(),
			Mode: cmp.Or(one.Permissions(), 0o600), Append: one.Op() == "append",
		}
		r.checkFile(file, one.Op(), slices.Concat(changes.Files, runtime.DropIns))
		if isDropIn, _ := path.Match(paths.RuntimeDropIns, file.Path); isDropIn {
			runtime.DropIns = append(runtime.DropIns, file)
		} else {
			changes.Files = append(changes.Files, file)
		}
	}
	runtime.DropIns = append(runtime.DropIns, r.criDropIns()...)
	return changes, runtime
}

func (r reader) settings(field string, given map[string]string) map[string]string {
	for _, name := range slices.Sorted(maps.Keys(given)) {
		if !settingName.MatchString(name) {
			r.Refuse(field, "%q is not a name such as net.core.somaxconn", name)
		}
	}
	return given
}

func (r reader) checkFile(file File, op string, earlier []File) {
	reserved := slices.IndexFunc(reservedDirs, func(dir string) bool { return strings.HasPrefix(file.Path+"/", dir+"/") })
	switch {
	case !slices.Contains([]string{"create", "append", "overwrite"}, op):
		r.Refuse(file.Field+".op", "must be create, append or overwrite")
	case !path.IsAbs(file.Path) || file.Path == "/":
		r.Refuse(file.Field+".path", "must be the absolute path of a file")
	case reserved >= 0:
		r.Refuse(file.Field+".path", "%s is not for files of the config; choose another folder", reservedDirs[reserved])
	case file.Mode&^fs.ModePerm != 0:
		r.Refuse(file.Field+".permissions", "must be octal and at most 0o777; write 0o644, not 644")
	case slices.ContainsFunc(earlier, func(other File) bool { return other.Path == file.Path }):
		r.Refuse(file.Field+".path", "an earlier entry already writes %s; join the two", file.Path)
	}
}

var reservedDirs = []string{paths.Data, paths.Run, paths.EtcdData, "/proc", "/sys", "/dev"}

func (r reader) seccompProfiles() map[string]Object {
	profiles := map[string]Object{}
	for i, profile := range r.Machine().SeccompProfiles() {
		if !fileName.MatchString(profile.Name()) {
			r.Refuse(fmt.Sprintf("machine.seccompProfiles[%d].name", i), "%q is not a plain file name", profile.Name())
		}
		profiles[profile.Name()] = profile.Value()
	}
	return profiles
}

func (r reader) resolver() Resolver {
	given := r.NetworkResolverConfig()
	model := Resolver{SearchDomains: given.SearchDomains(), NoHostSearch: given.DisableSearchDomain()}
	for _, server := range given.Resolvers() {
		if server.IsLoopback() {
			r.Warn("machine.network.nameservers", "%s is left out, because in a pod it would mean the pod itself", server)
		} else {
			model.Nameservers = append(model.Nameservers, server)
		}
	}
	for i, text := range orZero(r.raw.MachineConfig.MachineNetwork).NameServers { //nolint:staticcheck // Machinery's accessor silently drops a malformed address.
		if _, err := netip.ParseAddr(text); err != nil {
			r.Refuse(fmt.Sprintf("machine.network.nameservers[%d]", i), "%q is not an IP address", text)
		}
	}
	for _, domain := range model.SearchDomains {
		if !sanPattern.MatchString(strings.TrimSuffix(domain, ".")) {
			r.Refuse("machine.network.searchDomains", "%q is not a DNS name", domain)
		}
	}
	return model
}

func (r reader) logSinks() []LogSink {
	var sinks []LogSink
	for i, destination := range orZero(r.raw.MachineConfig.MachineLogging).LoggingDestinations {
		if destination.LoggingEndpoint == nil || destination.Endpoint() == nil || destination.Endpoint().Port() == "" {
			r.Refuse(fmt.Sprintf("machine.logging.destinations[%d].endpoint", i), "must be like tcp://192.168.1.5:5044")
			continue
		}
		sinks = append(sinks, LogSink{Network: destination.Endpoint().Scheme, Address: destination.Endpoint().Host, Tags: destination.ExtraTags()})
	}
	return sinks
}
