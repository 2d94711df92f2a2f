package api

import (
	"context"
	"crypto/subtle"
	"crypto/x509"
	"encoding/pem"
	"time"

	"github.com/siderolabs/talos/pkg/machinery/api/security"
	"go.uber.org/zap"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/tholepin/thole/internal/pki"
	"github.com/tholepin/thole/internal/resources"
)

const maxCSRSize = 64 << 10

// trustd signs the API server certificates of workers, which have no CA key. A worker authenticates
// with the config's machine.token.
type trustd struct {
	security.UnimplementedSecurityServiceServer
	*Server
}

// Certificate signs a request, and copies only its names. The certificate has no roles and is not
// valid for a client, so the machine token grants no access to the API.
func (t trustd) Certificate(ctx context.Context, request *security.CertificateRequest) (*security.CertificateResponse, error) {
	node := resources.ControlPlane(t.view)
	if node == nil {
		return nil, status.Error(codes.Unavailable, "this node is not a control plane")
	}
	if token := metadata.ValueFromIncomingContext(ctx, "token"); len(token) != 1 || subtle.ConstantTimeCompare([]byte(token[0]), []byte(node.Machine.Token)) != 1 {
		return nil, status.Error(codes.Unauthenticated, "machine.token differs from this control plane's")
	}

	block, _ := pem.Decode(request.GetCsr())
	if block == nil {
		return nil, status.Error(codes.InvalidArgument, "the signing request is not PEM")
	}
	csr, err := x509.ParseCertificateRequest(block.Bytes)
	if err == nil {
		err = csr.CheckSignature()
	}
	if err != nil {
		return nil, status.Errorf(codes.InvalidArgument, "read the signing request: %v", err)
	}

	ca, err := pki.ParseCA(node.Machine.CA)
	if err != nil {
		return nil, status.Errorf(codes.Internal, "read machine.ca: %v", err)
	}
	hosts := pki.Hosts(csr.DNSNames, csr.IPAddresses)
	certificate, err := ca.Sign(pki.Request{CommonName: csr.Subject.CommonName, Hosts: hosts, Server: true, Lifetime: pki.Day}, csr.PublicKey, time.Now())
	if err != nil {
		return nil, status.Error(codes.InvalidArgument, err.Error())
	}
	t.node.Log.Info("signed a worker's certificate", zap.Strings("hosts", hosts))
	return &security.CertificateResponse{Crt: certificate, Ca: pki.Bundle(node.Machine.AcceptedCAs)}, nil
}
