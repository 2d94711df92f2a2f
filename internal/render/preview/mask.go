package preview

import (
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"regexp"
	"strings"

	"github.com/tholepin/thole/internal/config"
)

// masker hides secrets. With a key it adds a short tag that differs when the
// secret does; the key is thrown away, so the tag cannot be used to guess the secret.
type masker struct{ key []byte }

func comparingMasker() masker { return masker{key: []byte(rand.Text())} }

func (m masker) hide(secret any) string {
	if m.key == nil {
		return "<secret>"
	}
	tag := hmac.New(sha256.New, m.key)
	tag.Write(fmt.Append(nil, secret))
	return fmt.Sprintf("<secret %.3x>", tag.Sum(nil))
}

var (
	// secretName matches the keys, flags and variables whose value is a secret.
	secretName = regexp.MustCompile(`(?i)(password|passphrase|passwd|secret|token|credentials?|(private|access|api|secret|preshared)[-_]?key(_id)?|^key|^auth|^authorization)$`)
	// secretInText matches a setting of that kind in a flag, a variable or a file.
	secretInText = regexp.MustCompile(`(?im)^(\s*["']?-*[\w.-]*(?:password|passphrase|passwd|secret|token|(?:private|access|api|secret)[-_]?key|key-data|\bauth)["']?\s*[=:][ \t]*)([^\s].*)$`)
	urlLogin     = regexp.MustCompile(`(://)([^/@\s]+)(@)`)
	urlQuery     = regexp.MustCompile(`(://[^?\s]+\?)([^\s"']+)`)
	privateKey   = regexp.MustCompile(`(?s)-----BEGIN [A-Z0-9 ]*PRIVATE KEY-----.*?-----END [A-Z0-9 ]*PRIVATE KEY-----`)
)

// text hides what looks like a secret in free text.
func (m masker) text(text string) string {
	text = privateKey.ReplaceAllStringFunc(text, func(key string) string { return m.hide(key) })
	for _, pattern := range []*regexp.Regexp{urlLogin, urlQuery, secretInText} {
		text = pattern.ReplaceAllStringFunc(text, func(match string) string {
			parts := pattern.FindStringSubmatch(match)
			if parts[2] == "true" || parts[2] == "false" || parts[2] == "''" {
				return match
			}
			return parts[1] + m.hide(parts[2]) + strings.Join(parts[3:], "")
		})
	}
	return text
}

// tree returns a copy of decoded YAML, of a config or of Kubernetes, without its secrets.
func (m masker) tree(value any) any {
	switch typed := value.(type) {
	case string:
		return m.text(typed)
	case []any:
		masked := make([]any, len(typed))
		for i, item := range typed {
			masked[i] = m.tree(item)
		}
		return masked
	case config.Object:
		masked := config.Object{}
		for key, inner := range typed {
			masked[key] = m.entry(typed, key, inner)
		}
		return masked
	default:
		return value
	}
}

func (m masker) entry(parent config.Object, key string, value any) any {
	text, _ := value.(string)
	entries, isMap := value.(config.Object)
	isFile := parent["op"] != nil || parent["kind"] == "CRICustomizationConfig" || parent["kind"] == "EtcFileConfig"
	name, _ := parent["name"].(string)
	// Kubernetes uses "key" to name a label or an entry; a config, for a private key.
	isPrivateKey := key == "key" && len(text) > 64

	switch {
	case value == nil || value == "":
		return value
	case isMap && (key == "extraManifestHeaders" || key == "headers" || key == "env" || key == "variables" || parent["kind"] == "Secret" && (key == "data" || key == "stringData")):
		masked := config.Object{}
		for name, inner := range entries {
			masked[name] = m.hide(inner)
		}
		return masked
	case (key == "content" || key == "contents") && isFile, (key == "contents" || key == "manifest") && strings.Contains(text, "Secret"),
		key == "value" && secretName.MatchString(name):
		return m.hide(value)
	case isPrivateKey, key != "key" && secretName.MatchString(key) && isScalar(value):
		return m.hide(value)
	default:
		return m.tree(value)
	}
}

func isScalar(value any) bool {
	switch value.(type) {
	case config.Object, []any, bool:
		return false
	default:
		return true
	}
}
