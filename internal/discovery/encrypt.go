package discovery

import (
	"crypto/aes"
	"crypto/cipher"
	"encoding/base64"
	"errors"
	"fmt"
	"math"
	"net/netip"
	"slices"

	clientpb "github.com/siderolabs/discovery-api/api/v1alpha1/client/pb"
	serverpb "github.com/siderolabs/discovery-api/api/v1alpha1/server/pb"
	"github.com/siderolabs/talos/pkg/machinery/config/machine"
	talos "github.com/siderolabs/talos/pkg/machinery/resources/cluster"
)

// codec encrypts records for the server, and decrypts them, with the cluster's secret.
type codec struct {
	block cipher.Block
	gcm   cipher.AEAD
}

func newCodec(secret string) (codec, error) {
	key, err := base64.StdEncoding.DecodeString(secret)
	if err != nil || len(key) != 32 {
		return codec{}, errors.New("cluster.secret is not 32 bytes in base64")
	}
	block, err := aes.NewCipher(key)
	if err != nil {
		return codec{}, err
	}
	gcm, err := cipher.NewGCMWithRandomNonce(block)
	return codec{block, gcm}, err
}

// encrypt encodes and encrypts a record without its KubeSpan endpoints, which are sent
// separately; see encryptEndpoints.
func (c codec) encrypt(a talos.AffiliateSpec) []byte {
	message := &clientpb.Affiliate{
		NodeId: a.NodeID, Hostname: a.Hostname, Nodename: a.Nodename, MachineType: a.MachineType.String(), OperatingSystem: a.OperatingSystem,
	}
	for _, addr := range a.Addresses {
		message.Addresses = append(message.Addresses, addr.AsSlice())
	}
	if a.ControlPlane != nil {
		message.ControlPlane = &clientpb.ControlPlane{ApiServerPort: uint32(a.ControlPlane.APIServerPort)}
	}
	if kubeSpan := a.KubeSpan; kubeSpan.PublicKey != "" {
		message.Kubespan = &clientpb.KubeSpan{
			PublicKey: kubeSpan.PublicKey, Address: kubeSpan.Address.AsSlice(),
			AdditionalAddresses: encodePrefixes(kubeSpan.AdditionalAddresses), ExcludeAdvertisedAddresses: encodePrefixes(kubeSpan.ExcludeAdvertisedNetworks),
		}
	}
	plain, _ := message.MarshalVT() // It only fills a buffer of the right size.
	return c.gcm.Seal(nil, nil, plain, nil)
}

// decrypt decrypts and decodes a record. It drops malformed addresses and ports, and
// keeps the rest.
func (c codec) decrypt(record *serverpb.Affiliate) (talos.AffiliateSpec, error) {
	plain, err := c.gcm.Open(nil, nil, record.GetData(), nil)
	if err != nil {
		return talos.AffiliateSpec{}, errors.New("it was not encrypted with this cluster.secret")
	}
	var message clientpb.Affiliate
	if err := message.UnmarshalVT(plain); err != nil {
		return talos.AffiliateSpec{}, err
	}
	// The outer ID is not authenticated, so the server could otherwise serve one record
	// under many IDs.
	if message.GetNodeId() != record.GetId() {
		return talos.AffiliateSpec{}, fmt.Errorf("it contains the record of %q", message.GetNodeId())
	}

	a := talos.AffiliateSpec{NodeID: record.GetId(), Hostname: message.GetHostname(), Nodename: message.GetNodename(), OperatingSystem: message.GetOperatingSystem()}
	if typ, err := machine.ParseType(message.GetMachineType()); err == nil {
		a.MachineType = typ
	}
	for _, raw := range message.GetAddresses() {
		if addr, ok := netip.AddrFromSlice(raw); ok {
			a.Addresses = append(a.Addresses, addr.Unmap())
		}
	}
	if port := message.GetControlPlane().GetApiServerPort(); port > 0 && port <= math.MaxUint16 {
		a.ControlPlane = &talos.ControlPlane{APIServerPort: int(port)}
	}
	if kubeSpan := message.GetKubespan(); kubeSpan != nil {
		address, _ := netip.AddrFromSlice(kubeSpan.GetAddress())
		a.KubeSpan = talos.KubeSpanAffiliateSpec{
			PublicKey: kubeSpan.GetPublicKey(), Address: address, Endpoints: c.decryptEndpoints(record.GetEndpoints()),
			AdditionalAddresses: decodePrefixes(kubeSpan.GetAdditionalAddresses()), ExcludeAdvertisedNetworks: decodePrefixes(kubeSpan.GetExcludeAdvertisedAddresses()),
		}
	}
	return a, nil
}

// encryptEndpoints encrypts each block on its own (ECB), as the protocol requires, so
// that the server can see that two endpoints are equal.
func (c codec) encryptEndpoints(endpoints []netip.AddrPort) [][]byte {
	var all [][]byte
	for _, endpoint := range endpoints[:min(len(endpoints), maxEndpoints)] {
		plain, _ := (&clientpb.Endpoint{Ip: endpoint.Addr().AsSlice(), Port: uint32(endpoint.Port())}).MarshalVT()
		padded := make([]byte, (len(plain)/aes.BlockSize+1)*aes.BlockSize)
		padded[0] = byte(copy(padded[1:], plain))
		for block := range slices.Chunk(padded, aes.BlockSize) {
			c.block.Encrypt(block, block)
		}
		all = append(all, padded)
	}
	return all
}

func (c codec) decryptEndpoints(all [][]byte) []netip.AddrPort {
	var endpoints []netip.AddrPort
	for _, raw := range all {
		if len(raw) == 0 || len(raw)%aes.BlockSize != 0 {
			continue
		}
		padded := slices.Clone(raw)
		for block := range slices.Chunk(padded, aes.BlockSize) {
			c.block.Decrypt(block, block)
		}
		var message clientpb.Endpoint
		if end := 1 + int(padded[0]); end > len(padded) || message.UnmarshalVT(padded[1:end]) != nil {
			continue
		}
		if addr, ok := netip.AddrFromSlice(message.GetIp()); ok && message.GetPort() > 0 && message.GetPort() <= math.MaxUint16 {
			endpoints = append(endpoints, netip.AddrPortFrom(addr.Unmap(), uint16(message.GetPort())))
		}
	}
	return endpoints
}

func encodePrefixes(prefixes []netip.Prefix) []*clientpb.IPPrefix {
	var all []*clientpb.IPPrefix
	for _, prefix := range prefixes {
		all = append(all, &clientpb.IPPrefix{Ip: prefix.Addr().AsSlice(), Bits: uint32(prefix.Bits())})
	}
	return all
}

func decodePrefixes(all []*clientpb.IPPrefix) []netip.Prefix {
	var prefixes []netip.Prefix
	for _, raw := range all {
		addr, _ := netip.AddrFromSlice(raw.GetIp())
		if prefix := netip.PrefixFrom(addr, int(raw.GetBits())); prefix.IsValid() {
			prefixes = append(prefixes, prefix)
		}
	}
	return prefixes
}
