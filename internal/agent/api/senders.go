package api

import (
	"context"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"net/netip"

	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"

	"github.com/tholepin/thole/internal/resources"
)

// hopsKey is the metadata key with one value for each connection that a call has come over, the
// client's first. Only a gateway sets it, and trusts it only from a node that forwards calls.
const hopsKey = "thole-hops-bin"

// hop is the client end of one connection that a call has come over.
type hop struct {
	Address netip.Addr `json:"address"`
	// Chain is its certificates in DER, one after the other.
	Chain []byte `json:"chain"`
}

// peerOf returns the address and certificates of the gateway's direct client.
func peerOf(ctx context.Context) resources.Sender {
	var sender resources.Sender
	if client, ok := peer.FromContext(ctx); ok {
		if address, err := netip.ParseAddrPort(client.Addr.String()); err == nil {
			sender.Address = address.Addr().Unmap()
		}
		if info, ok := client.AuthInfo.(credentials.TLSInfo); ok {
			sender.Chain = info.State.PeerCertificates
		}
	}
	return sender
}

func encodeHop(sender resources.Sender) string {
	encoded := hop{Address: sender.Address}
	for _, certificate := range sender.Chain {
		encoded.Chain = append(encoded.Chain, certificate.Raw...)
	}
	text, _ := json.Marshal(encoded) // An address and bytes always encode.
	return string(text)
}

// sendersOf decodes hopsKey in the local server: the client, and then any node that forwarded the
// call.
func sendersOf(ctx context.Context) ([]resources.Sender, error) {
	var senders []resources.Sender
	for _, text := range metadata.ValueFromIncomingContext(ctx, hopsKey) {
		var decoded hop
		if err := json.Unmarshal([]byte(text), &decoded); err != nil {
			return nil, fmt.Errorf("read who sent the call: %w", err)
		}
		chain, err := x509.ParseCertificates(decoded.Chain)
		if err != nil {
			return nil, fmt.Errorf("read the certificate that sent the call: %w", err)
		}
		senders = append(senders, resources.Sender{Address: decoded.Address, Chain: chain})
	}
	return senders, nil
}
