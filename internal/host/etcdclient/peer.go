package etcdclient

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"time"

	"github.com/siderolabs/crypto/x509"
	"go.etcd.io/etcd/api/v3/etcdserverpb"
)

const peerTimeout = time.Second

// MembersAtPeerURL is Members for one that serves no client yet: it asks as a
// joining member would.
func MembersAtPeerURL(ctx context.Context, ca *x509.PEMEncodedCertificateAndKey, peerURL string) ([]*etcdserverpb.Member, error) {
	security, err := credentials(ca)
	if err != nil {
		return nil, err
	}
	security.ServerName = "" // A peer's certificate has only the node's own names.
	client := http.Client{Timeout: peerTimeout, Transport: &http.Transport{TLSClientConfig: security, DisableKeepAlives: true}}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, peerURL+"/members", nil)
	if err != nil {
		return nil, err
	}
	response, err := client.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	var members []*etcdserverpb.Member
	if err := json.NewDecoder(response.Body).Decode(&members); err != nil {
		return nil, fmt.Errorf("read etcd's members from %s: %w", peerURL, err)
	}
	return members, nil
}
