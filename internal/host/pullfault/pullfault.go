// Package pullfault words the failure of a pull for the person who must mend it.
//
// It goes by the error's text, which is all that crosses containerd's socket. The
// result has no login and no query of a URL: registries redirect to addresses
// whose query is a signature.
package pullfault

import (
	"regexp"
	"strings"
)

// Error says that a registry did not give an image.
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

// causes are tried in order, as a proxy's failure also reads like a registry's.
var causes = []struct {
	sign    *regexp.Regexp
	meaning string
}{
	{regexp.MustCompile(`Proxy Authentication Required`), "the proxy refuses the login in https_proxy, or needs one"},
	{regexp.MustCompile(`proxyconnect`), "the proxy cannot be reached"},
	{regexp.MustCompile(`unknown authority`), "the registry's certificate is from an unknown CA, which machine.registries can name"},
	{regexp.MustCompile(`tls: (certificate required|bad certificate)`), "the registry wants a client certificate, which machine.registries can give"},
	{regexp.MustCompile(`HTTP response to HTTPS client`), "the registry has no TLS, and so needs an http:// mirror in machine.registries"},
	{regexp.MustCompile(`401 Unauthorized|403 Forbidden`), "the registry refuses the login, or needs one"},
	{regexp.MustCompile(`authorization failed`), "the registry needs a login that may read it, which machine.registries can give"},
	{regexp.MustCompile(`no match for platform`), "it has no variant for this platform"},
}

func (e *Error) Error() string {
	detail := wrapping.ReplaceAllString(e.Err.Error(), "")
	detail = query.ReplaceAllString(login.ReplaceAllString(detail, "$1"), "$1")
	detail = strings.TrimPrefix(detail, e.Image+": ")
	for _, cause := range causes {
		if cause.sign.MatchString(detail) {
			return "pull image " + e.Image + ": " + cause.meaning + " (" + detail + ")"
		}
	}
	return "pull image " + e.Image + ": " + detail
}

func (e *Error) Unwrap() error { return e.Err }
