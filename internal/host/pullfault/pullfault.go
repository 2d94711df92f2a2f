// Package pullfault turns the error of an image pull into a message that says what to fix.
//
// It matches on the error's text, which is all that crosses containerd's socket.
// Logins and queries are removed from URLs, because registries redirect to URLs whose
// query is a signature.
package pullfault

import (
	"regexp"
	"strings"
)

// Error is the failure to pull an image.
type Error struct {
	Image string
	Err   error
}

var (
	// wrapping is what containerd puts before the cause.
	wrapping = regexp.MustCompile(`rpc error: code = \w+ desc = |failed to (pull and unpack image|resolve reference) "[^"]*": |failed to (do request|resolve image|copy): |httpReadSeeker: failed open: `)
	login    = regexp.MustCompile(`(https?://)[^/\s"]*@`)
	query    = regexp.MustCompile(`(https?://[^?\s"]*)\?[^\s"]*[^\s":]`)
)

// causes are tried in order, because the error from a proxy can also match a
// registry's patterns.
var causes = []struct {
	pattern *regexp.Regexp
	meaning string
}{
	{regexp.MustCompile(`Proxy Authentication Required`), "the proxy refuses the login in https_proxy, or needs one"},
	{regexp.MustCompile(`proxyconnect`), "the proxy cannot be reached"},
	{regexp.MustCompile(`unknown authority`), "the registry's certificate is from an unknown CA, which machine.registries can name"},
	{regexp.MustCompile(`tls: (certificate required|bad certificate)`), "the registry wants a client certificate, which machine.registries can give"},
	{regexp.MustCompile(`HTTP response to HTTPS client`), "the registry has no TLS, and so needs an http:// mirror in machine.registries"},
	{regexp.MustCompile(`429 Too Many Requests|(?i:toomanyrequests)`), "the registry limits pulls, as Docker Hub does without a login; give a login or a mirror in machine.registries"},
	{regexp.MustCompile(`401 Unauthorized|403 Forbidden`), "the registry refuses the login, or needs one"},
	{regexp.MustCompile(`authorization failed`), "the registry needs a login that may read it, which machine.registries can give"},
	{regexp.MustCompile(`no match for platform`), "it has no variant for this platform"},
}

func (e *Error) Error() string {
	detail := wrapping.ReplaceAllString(e.Err.Error(), "")
	detail = query.ReplaceAllString(login.ReplaceAllString(detail, "$1"), "$1")
	detail = strings.TrimPrefix(detail, e.Image+": ")
	for _, cause := range causes {
		if cause.pattern.MatchString(detail) {
			return "pull image " + e.Image + ": " + cause.meaning + " (" + detail + ")"
		}
	}
	return "pull image " + e.Image + ": " + detail
}

func (e *Error) Unwrap() error { return e.Err }
