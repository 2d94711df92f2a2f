// Package probe finds out what the host has and allows, and whether a server is
// healthy. It changes nothing.
package probe

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"
)

const httpTimeout = 5 * time.Second

// Endpoint is a health check over HTTP. It keeps its connection between checks.
type Endpoint struct {
	url    string
	client *http.Client
}

// NewEndpoint returns the check of a URL. It never uses a proxy.
func NewEndpoint(url string, security *tls.Config) *Endpoint {
	return &Endpoint{url: url, client: &http.Client{Timeout: httpTimeout, Transport: &http.Transport{TLSClientConfig: security, IdleConnTimeout: time.Minute}}}
}

// Close ends the connection.
func (e *Endpoint) Close() { e.client.CloseIdleConnections() }

// Check returns nil if the answer is 200, and otherwise what the answer says is wrong.
func (e *Endpoint) Check(ctx context.Context) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, e.url, nil)
	if err != nil {
		return err
	}
	response, err := e.client.Do(request)
	if wrapped, ok := errors.AsType[*url.Error](err); ok {
		return wrapped.Err
	}
	defer response.Body.Close()
	body, _ := io.ReadAll(io.LimitReader(response.Body, 16<<10))
	if response.StatusCode == http.StatusOK {
		return nil
	}
	return StatusError(response.Status + ": " + summarize(string(body)))
}

// StatusError is an answer other than 200.
type StatusError string

func (e StatusError) Error() string { return string(e) }

// summarize keeps the failed checks of a Kubernetes health report.
func summarize(body string) string {
	var failed []string
	for line := range strings.Lines(body) {
		if check, ok := strings.CutPrefix(line, "[-]"); ok {
			name, _, _ := strings.Cut(check, " ")
			failed = append(failed, name)
		}
	}
	if len(failed) > 0 {
		return "not passing " + strings.Join(failed, ", ")
	}
	line, _, _ := strings.Cut(strings.TrimSpace(body), "\n")
	return line[:min(len(line), 200)]
}
