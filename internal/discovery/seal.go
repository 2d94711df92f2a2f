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

// sealer turns affiliates into what the server holds, and back.
type sealer struct {
	block cipher.Block
	gcm   cipher.AEAD
}

func newSealer(secret string) (sealer, error) {
	key, err := base64.StdEncoding.DecodeString(secret)
	if err != nil || len(key) != 32 {
		return sealer{}, errors.New("cluster.secret is not 32 bytes in base64")
	}
	block, err := aes.NewCipher(key)
	if err != nil {
		return sealer{}, err
	}
	gcm, err := cipher.NewGCMWithRandomNonce(block)
	return sealer{block, gcm}, err
}

// seal leaves out the mesh's endpoints, which travel one by one.
func (s sealer) seal(a talos.AffiliateSpec) []byte {
	message := &clientpb.Affiliate{
		NodeId: a.NodeID, Hostname: a.Hostname, Nodename: a.Nodename, MachineType: a.MachineType.String(), OperatingSystem: a.OperatingSystem,
	}
	for _, addr := range a.Addresses {
		message.Addresses = append(message.Addresses, addr.AsSlice())
	}
	if a.ControlPlane != nil {
		message.ControlPlane = &clientpb.ControlPlane{ApiServerPort: uint32(a.ControlPlane.APIServerPort)}
	}
	if mesh := a.KubeSpan; mesh.PublicKey != "" {
		message.Kubespan = &clientpb.KubeSpan{
			PublicKey: mesh.PublicKey, Address: mesh.Address.AsSlice(),
			AdditionalAddresses: encodePrefixes(mesh.AdditionalAddresses), ExcludeAdvertisedAddresses: encodePrefixes(mesh.ExcludeAdvertisedNetworks),
		}
	}
	plain, _ := message.MarshalVT() // It only fills a buffer of the right size.
	return s.gcm.Seal(nil, nil, plain, nil)
}

// open drops the items that make no sense, and keeps the rest.
func (s sealer) open(record *serverpb.Affiliate) (talos.AffiliateSpec, error) {
	plain, err := s.gcm.Open(nil, nil, record.GetData(), nil)
	if err != nil {
		return talos.AffiliateSpec{}, errors.New("it was not sealed with this cluster.secret")
	}
	var message clientpb.Affiliate
	if err := message.UnmarshalVT(plain); err != nil {
		return talos.AffiliateSpec{}, err
	}
	// The outer ID is not sealed, so the server could show one record under many.
	if message.GetNodeId() != record.GetId() {
		return talos.AffiliateSpec{}, fmt.Errorf("it holds the record of %q", message.GetNodeId())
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
	if mesh := message.GetKubespan(); mesh != nil {
		address, _ := netip.AddrFromSlice(mesh.GetAddress())
		a.KubeSpan = talos.KubeSpanAffiliateSpec{
			PublicKey: mesh.GetPublicKey(), Address: address, Endpoints: s.openEndpoints(record.GetEndpoints()),
			AdditionalAddresses: decodePrefixes(mesh.GetAdditionalAddresses()), ExcludeAdvertisedNetworks: decodePrefixes(mesh.GetExcludeAdvertisedAddresses()),
		}
	}
	return a, nil
}

// sealEndpoints encrypts block by block, as the protocol demands, so that the
// server can see that two endpoints are the same.
func (s sealer) sealEndpoints(endpoints []netip.AddrPort) [][]byte {
	var all [][]byte
	for _, endpoint := range endpoints[:min(len(endpoints), maxEndpoints)] {
		plain, _ := (&clientpb.Endpoint{Ip: endpoint.Addr().AsSlice(), Port: uint32(endpoint.Port())}).MarshalVT()
		padded := make([]byte, (len(plain)/aes.BlockSize+1)*aes.BlockSize)
		padded[0] = byte(copy(padded[1:], plain))
		for block := range slices.Chunk(padded, aes.BlockSize) {
			s.block.Encrypt(block, block)
		}
		all = append(all, padded)
	}
	return all
}

func (s sealer) openEndpoints(all [][]byte) []netip.AddrPort {
	var endpoints []netip.AddrPort
	for _, raw := range all {
		if len(raw) == 0 || len(raw)%aes.BlockSize != 0 {
			continue
		}
		padded := slices.Clone(raw)
		for block := range slices.Chunk(padded, aes.BlockSize) {
			s.block.Decrypt(block, block)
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
