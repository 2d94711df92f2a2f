//go:build linux

package kubeprism

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"time"
)

const controlTimeout = 5 * time.Second

// controlServer answers GET with the status, and PUT with the status after new settings.
func (p *proxy) controlServer(ctx context.Context) *http.Server {
	return &http.Server{ReadTimeout: controlTimeout, Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodPut {
			var settings Settings
			err := json.NewDecoder(r.Body).Decode(&settings)
			if err == nil {
				err = p.apply(ctx, settings)
			}
			if err != nil {
				http.Error(w, err.Error(), http.StatusBadRequest)
				return
			}
		}
		_ = json.NewEncoder(w).Encode(Status{Ready: p.pool.anyReady()}) // An agent that has disconnected retries.
	})}
}

// Control is the path of a KubePrism's control socket.
type Control string

// Ping returns nil if KubePrism answers, whether or not an API server is ready.
func (c Control) Ping(ctx context.Context) error {
	_, err := c.call(ctx, http.MethodGet, nil)
	return err
}

// Configure gives KubePrism new settings.
func (c Control) Configure(ctx context.Context, settings Settings) (Status, error) {
	body, err := json.Marshal(settings)
	if err != nil {
		return Status{}, err
	}
	return c.call(ctx, http.MethodPut, body)
}

func (c Control) call(ctx context.Context, method string, body []byte) (status Status, err error) {
	request, err := http.NewRequestWithContext(ctx, method, "http://kubeprism/", bytes.NewReader(body))
	if err != nil {
		return status, err
	}
	client := http.Client{Timeout: controlTimeout, Transport: &http.Transport{
		DisableKeepAlives: true,
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "unix", string(c))
		},
	}}
	response, err := client.Do(request)
	if wrapped, ok := errors.AsType[*url.Error](err); ok {
		return status, fmt.Errorf("reach KubePrism: %w", wrapped.Err)
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		cause, _ := io.ReadAll(response.Body)
		return status, fmt.Errorf("configure KubePrism: %s", bytes.TrimSpace(cause))
	}
	err = json.NewDecoder(response.Body).Decode(&status)
	return status, err
}
