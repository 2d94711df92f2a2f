// Package download fetches a file over HTTP, with limits on size and time.
//
// Headers and a URL's password go only to the server that they were given for, and no
// error contains a URL, whose query may be a secret too. Redirects are followed here
// because http.Client guarantees neither.
package download

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"golang.org/x/net/http/httpproxy"
)

const maxRedirects = 10

var redirects = []int{http.StatusMovedPermanently, http.StatusFound, http.StatusSeeOther, http.StatusTemporaryRedirect, http.StatusPermanentRedirect}

// Request describes a file to download, and how to reach it.
type Request struct {
	URL     string
	Headers map[string]string
	// Env has proxy settings, which override those in the process's environment.
	Env map[string]string
	// Roots are PEM certificates to trust besides the host's.
	Roots   []string
	MaxSize int
	Timeout time.Duration
}

// Get returns the file.
func (r Request) Get(ctx context.Context) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, r.Timeout)
	defer cancel()
	data, err := r.get(ctx)
	if err != nil && errors.Is(ctx.Err(), context.DeadlineExceeded) {
		return nil, fmt.Errorf("it took longer than %s", r.Timeout)
	}
	return data, err
}

func (r Request) get(ctx context.Context) ([]byte, error) {
	first, err := url.Parse(r.URL)
	if err != nil {
		return nil, errors.New("it is not a URL")
	}
	transport := Transport(r.Env, r.Roots)
	defer transport.CloseIdleConnections()

	target, sameOrigin := first, true
	for range maxRedirects + 1 {
		request := (&http.Request{Method: http.MethodGet, URL: target, Header: http.Header{"User-Agent": {"thole"}}}).WithContext(ctx)
		// Once a redirect has left the original server, credentials are never sent again:
		// another server that redirects back could choose the request they authorize.
		if sameOrigin = sameOrigin && origin(target) == origin(first); sameOrigin {
			r.addCredentials(request, first.User)
		}
		data, next, err := r.roundTrip(transport, request)
		if next == nil {
			return data, err
		}
		if target.Scheme == "https" && next.Scheme != "https" {
			return nil, errors.New("the server redirects from HTTPS to an unencrypted address")
		}
		target = next
	}
	return nil, fmt.Errorf("the server redirects more than %d times", maxRedirects)
}

func (r Request) addCredentials(request *http.Request, user *url.Userinfo) {
	if user != nil {
		password, _ := user.Password()
		request.SetBasicAuth(user.Username(), password)
	}
	for name, value := range r.Headers {
		request.Header.Set(name, value)
	}
	request.Host = request.Header.Get("Host")
}

// roundTrip sends one request, and returns the body or the target of a redirect.
func (r Request) roundTrip(transport http.RoundTripper, request *http.Request) ([]byte, *url.URL, error) {
	response, err := transport.RoundTrip(request)
	if err != nil {
		return nil, nil, err
	}
	defer response.Body.Close()

	if slices.Contains(redirects, response.StatusCode) {
		next, err := response.Location()
		if err != nil {
			return nil, nil, errors.New("the server redirects to something that is not a URL")
		}
		return nil, next, nil
	}
	if response.StatusCode != http.StatusOK {
		return nil, nil, fmt.Errorf("%s answers %d %s", request.URL.Host, response.StatusCode, http.StatusText(response.StatusCode))
	}
	data, err := io.ReadAll(io.LimitReader(response.Body, int64(r.MaxSize)+1))
	if err != nil {
		return nil, nil, fmt.Errorf("read the answer: %w", err)
	}
	if len(data) > r.MaxSize {
		return nil, nil, fmt.Errorf("it is larger than %d MiB", r.MaxSize>>20)
	}
	return data, nil, nil
}

// Transport returns a transport that uses the proxy from env, or else from the
// process's environment, and trusts the given PEM certificates besides the host's.
func Transport(env map[string]string, trusted []string) *http.Transport {
	roots, err := x509.SystemCertPool()
	if err != nil {
		roots = x509.NewCertPool()
	}
	for _, root := range trusted {
		roots.AppendCertsFromPEM([]byte(root))
	}

	settings := httpproxy.FromEnvironment()
	for name, setting := range map[string]*string{"http_proxy": &settings.HTTPProxy, "https_proxy": &settings.HTTPSProxy, "no_proxy": &settings.NoProxy} {
		*setting = cmp.Or(env[strings.ToUpper(name)], env[name], *setting)
	}
	proxy := settings.ProxyFunc()
	return &http.Transport{
		Proxy:           func(request *http.Request) (*url.URL, error) { return proxy(request.URL) },
		TLSClientConfig: &tls.Config{RootCAs: roots, MinVersion: tls.VersionTLS12},
	}
}

func origin(u *url.URL) [3]string {
	return [3]string{u.Scheme, strings.ToLower(u.Hostname()), cmp.Or(u.Port(), map[string]string{"http": "80", "https": "443"}[u.Scheme])}
}
