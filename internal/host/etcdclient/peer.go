package etcdclient

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/siderolabs/crypto/x509"
	"go.etcd.io/etcd/api/v3/etcdserverpb"
)

const peerTimeout = time.Second

// MembersAtPeerURL is Members for a member that serves no clients yet. It uses the
// peer API, as a joining member does.
func MembersAtPeerURL(ctx context.Context, ca *x509.PEMEncodedCertificateAndKey, peerURL string) ([]*etcdserverpb.Member, error) {
	security, err := credentials(ca)
	if err != nil {
		return nil, err
	}
	security.ServerName = "" // A peer's certificate has only the node's own names.
	var members []*etcdserverpb.Member
	err = get(ctx, security, peerURL+"/members", peerTimeout, func(body io.Reader) error { return json.NewDecoder(body).Decode(&members) })
	return members, err
}

func get(ctx context.Context, security *tls.Config, url string, timeout time.Duration, read func(io.Reader) error) error {
	client := http.Client{Timeout: timeout, Transport: &http.Transport{TLSClientConfig: security, DisableKeepAlives: true}}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return err
	}
	response, err := client.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("get %s: %s", url, response.Status)
	}
	if err := read(response.Body); err != nil {
		return fmt.Errorf("read %s: %w", url, err)
	}
	return nil
}
