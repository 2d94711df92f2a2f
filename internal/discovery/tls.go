package discovery

import (
	"crypto/tls"
	"fmt"
	"sync/atomic"
)

// ServerTLS returns settings that read the files again for each connection, so
// that a renewed certificate needs no restart.
func ServerTLS(certFile, keyFile string) (*tls.Config, error) {
	first, err := tls.LoadX509KeyPair(certFile, keyFile)
	if err != nil {
		return nil, fmt.Errorf("read certificate %s and key %s: %w", certFile, keyFile, err)
	}
	var good atomic.Pointer[tls.Certificate]
	good.Store(&first)
	return &tls.Config{MinVersion: tls.VersionTLS12, GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) {
		// Halfway through a renewal the two files do not match, so the last valid pair is kept.
		if pair, err := tls.LoadX509KeyPair(certFile, keyFile); err == nil {
			good.Store(&pair)
		}
		return good.Load(), nil
	}}, nil
}
