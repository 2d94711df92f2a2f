//go:build linux

package kubeprism

import (
	"context"
	"crypto/tls"
	"fmt"
	"log"
	"time"

	"github.com/tholepin/thole/internal/host/probe"
	"github.com/tholepin/thole/internal/pki"
)

const checkPeriod = 2 * time.Second

// tls returns the client settings for readiness checks, or nil if there are no
// credentials. Every API server's certificate names localhost.
func (c *Credentials) tls() (*tls.Config, error) {
	if c == nil {
		return nil, nil
	}
	pair, err := tls.X509KeyPair([]byte(c.Certificate), []byte(c.Certificate))
	if err != nil {
		return nil, fmt.Errorf("read the certificate for the checks: %w", err)
	}
	return &tls.Config{Certificates: []tls.Certificate{pair}, RootCAs: pki.Pool([]byte(c.CAs)), ServerName: "localhost", MinVersion: tls.VersionTLS12}, nil
}

func (p *pool) checkReadiness(ctx context.Context, address string, security *tls.Config) {
	endpoint := probe.NewEndpoint("https://"+address+"/readyz", security)
	defer endpoint.Close()
	p.check(ctx, address, endpoint.Check)
}

// check polls an upstream's readiness and records it, until the context ends. It
// evicts an upstream that keeps failing.
func (p *pool) check(ctx context.Context, address string, ready func(context.Context) error) {
	for failures := 0; ; {
		err := ready(ctx)
		if ctx.Err() != nil {
			return
		}
		changed := p.mark(address, err == nil)
		if err == nil {
			failures = 0
		} else {
			failures++
		}
		switch {
		case err == nil && changed:
			log.Printf("%s is ready", address)
		case failures == 1:
			log.Printf("%s is not ready: %v", address, err)
		case failures >= failedChecks:
			p.evict(address)
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(checkPeriod):
		}
	}
}
