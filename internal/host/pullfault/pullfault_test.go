package pullfault

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestError(t *testing.T) {
	const wrapped = `rpc error: code = Unknown desc = failed to pull and unpack image "a.example/b:1": failed to resolve reference "a.example/b:1": `
	for given, want := range map[string]string{
		wrapped + "a.example/b:1: not found": "not found",
		wrapped + "unexpected status from HEAD request to https://m.example/v2/b/manifests/1?ns=a.example: 401 Unauthorized": "the registry refuses the login, " +
			"or needs one (unexpected status from HEAD request to https://m.example/v2/b/manifests/1: 401 Unauthorized)",
		`failed to copy: httpReadSeeker: failed open: failed to do request: Get "https://ci:p@w@store.example/blob?X-Signature=secret": EOF`: `Get "https://store.example/blob": EOF`,
		wrapped + "unexpected status from GET request to https://registry-1.docker.io/v2/b: 429 Too Many Requests": "the registry limits pulls, as Docker Hub does without a login; " +
			"give a login or a mirror in machine.registries (unexpected status from GET request to https://registry-1.docker.io/v2/b: 429 Too Many Requests)",
		"proxyconnect tcp: x509: certificate signed by unknown authority": "the proxy cannot be reached (proxyconnect tcp: x509: certificate signed by unknown authority)",
	} {
		assert.EqualError(t, &Error{Image: "a.example/b:1", Err: errors.New(given)}, "pull image a.example/b:1: "+want)
	}
}
