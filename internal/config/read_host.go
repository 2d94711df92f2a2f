package config

import (
	"maps"
	"slices"
	"strings"
)

func (r reader) env() map[string]string {
	env := map[string]string{}
	maps.Copy(env, r.Machine().Env())
	maps.Copy(env, r.Environment().Variables())
	for _, name := range slices.Sorted(maps.Keys(env)) {
		if name == "" || strings.ContainsAny(name, "=\x00") || strings.ContainsRune(env[name], 0) {
			r.Refuse("machine.env", "a variable needs a name without \"=\", and neither it nor its value can hold a NUL character")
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
