package render

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation/field"
	apiserverinternal "k8s.io/apiserver/pkg/apis/apiserver"
	apiserver "k8s.io/apiserver/pkg/apis/apiserver/v1"
	"k8s.io/apiserver/pkg/apis/apiserver/validation"

	"github.com/tholepin/thole/internal/config"
)

// encryptionField is the field of the old form that findings about encryption name.
const encryptionField = "cluster.secretboxEncryptionSecret"

// encryption is the API server's EncryptionConfiguration.
type encryption apiserver.EncryptionConfiguration

// readEncryption ends each list of providers with "identity", as the old form of a config
// does. Objects that were stored before they were encrypted then stay readable.
func readEncryption(body config.Object) (encryption, error) {
	var file apiserver.EncryptionConfiguration
	if err := Decode(body, &file); err != nil {
		return encryption{}, err
	}
	file.TypeMeta = metav1.TypeMeta{APIVersion: apiServerConfigV1, Kind: "EncryptionConfiguration"}
	if body == nil {
		file.Resources = []apiserver.ResourceConfiguration{{Resources: []string{"secrets"}}}
	}
	for i, entry := range file.Resources {
		if slices.ContainsFunc(entry.Providers, func(p apiserver.ProviderConfiguration) bool { return p.KMS != nil }) {
			return encryption{}, errors.New("Thole takes no KMS provider: a key cannot be rolled back, so a plugin that fails would keep the API server down") //nolint:staticcheck // A name starts it.
		}
		if !slices.ContainsFunc(entry.Providers, func(p apiserver.ProviderConfiguration) bool { return p.Identity != nil }) {
			file.Resources[i].Providers = append(entry.Providers, apiserver.ProviderConfiguration{Identity: &apiserver.IdentityConfiguration{}})
		}
	}
	var converted apiserverinternal.EncryptionConfiguration
	if err := apiserver.Convert_v1_EncryptionConfiguration_To_apiserver_EncryptionConfiguration(&file, &converted, nil); err != nil {
		return encryption{}, err
	}
	return encryption(file), withoutValues(validation.ValidateEncryptionConfiguration(&converted, false))
}

// withoutValues words Kubernetes's validation errors without the values, which may be secret.
func withoutValues(problems field.ErrorList) error {
	var messages []string
	for _, problem := range problems {
		messages = append(messages, fmt.Sprintf("%s: %s", problem.Field, cmp.Or(problem.Detail, problem.Type.String())))
	}
	if messages == nil {
		return nil
	}
	return errors.New(strings.Join(messages, "; "))
}

func encryptionFile(body config.Object, findings *config.Findings) []byte {
	file, err := readEncryption(body)
	if err != nil {
		findings.Refuse(encryptionField, "%v", err)
	}
	return toYAML(apiserver.EncryptionConfiguration(file))
}

// encryptionKey is a key of a provider. Provider and name are stored with each object.
type encryptionKey struct{ provider, name, secret string }

// field returns the field of the old form for the key.
func (k encryptionKey) field() string {
	if k.provider == "aescbc" {
		return "cluster.aescbcEncryptionSecret"
	}
	return encryptionField
}

// keys returns the keys that read a resource, such as "secrets". The first also writes it.
// The provider "identity" counts as a key with no name.
func (e encryption) keys(resource string) []encryptionKey {
	covers := func(name string) bool {
		return name == resource || name == "*.*" || name == "*."+schema.ParseGroupResource(resource).Group
	}
	at := slices.IndexFunc(e.Resources, func(entry apiserver.ResourceConfiguration) bool { return slices.ContainsFunc(entry.Resources, covers) })
	if at < 0 {
		return []encryptionKey{{}}
	}
	var keys []encryptionKey
	add := func(provider string, given []apiserver.Key) {
		for _, key := range given {
			keys = append(keys, encryptionKey{provider: provider, name: key.Name, secret: key.Secret})
		}
	}
	for _, provider := range e.Resources[at].Providers {
		switch {
		case provider.Secretbox != nil:
			add("secretbox", provider.Secretbox.Keys)
		case provider.AESCBC != nil:
			add("aescbc", provider.AESCBC.Keys)
		case provider.AESGCM != nil:
			add("aesgcm", provider.AESGCM.Keys)
		default:
			keys = append(keys, encryptionKey{})
		}
	}
	return keys
}

// secret returns the secret of one of the keys for Secrets, or "".
func (e encryption) secret(provider, name string) string {
	for _, key := range e.keys("secrets") {
		if key.provider == provider && key.name == name {
			return key.secret
		}
	}
	return ""
}

// encryptionChange is how the keys of one resource differ between two configs.
type encryptionChange struct {
	resource  string
	old, next []encryptionKey
}

func encryptionChanges(current, next Node) []encryptionChange {
	// A config that does not decode is refused when it is rendered.
	old, _ := readEncryption(current.ControlPlane.Encryption)
	now, _ := readEncryption(next.ControlPlane.Encryption)
	var changes []encryptionChange
	for _, entry := range slices.Concat(old.Resources, now.Resources) {
		for _, resource := range entry.Resources {
			if change := (encryptionChange{resource, old.keys(resource), now.keys(resource)}); !slices.Equal(change.old, change.next) {
				changes = append(changes, change)
			}
		}
	}
	return changes
}

// checkEncryption refuses to drop or replace the key that objects are written with, and warns
// when an earlier key goes. So a key is rotated in steps: add it, put it first, rewrite, drop the old.
func (t Transition) checkEncryption(findings *config.Findings) {
	for _, change := range encryptionChanges(t.Current, t.Next) {
		objects := change.resource
		if objects == "secrets" {
			objects = "Secrets"
		}
		for i, key := range change.old {
			sameName := func(other encryptionKey) bool { return other.provider == key.provider && other.name == key.name }
			switch {
			case key == encryptionKey{} || slices.Contains(change.next, key):
			case i == 0 || slices.ContainsFunc(change.next, sameName):
				findings.Refuse(key.field(), "%s in etcd are encrypted with the current %s key named %s, and would become unreadable"+keepValue, objects, key.provider, key.name)
			default:
				findings.Warn(key.field(), "the %s key named %s is removed; %s that have not been written since another key came first become unreadable", key.provider, key.name, objects)
			}
		}
	}
}

// refuseEncryptionChange refuses each change to the keys, for one reason.
func refuseEncryptionChange(current, next Node, reason string, findings *config.Findings) {
	for _, change := range encryptionChanges(current, next) {
		all := slices.Concat(change.next, change.old)
		// The keys may differ only in their order.
		differing := max(0, slices.IndexFunc(all, func(key encryptionKey) bool {
			return slices.Contains(change.old, key) != slices.Contains(change.next, key)
		}))
		findings.Refuse(all[differing].field(), "%s", reason)
	}
}
