package credentials

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"strconv"
	"time"

	"github.com/siderolabs/talos/pkg/machinery/api/security"
	"github.com/siderolabs/talos/pkg/machinery/constants"
	"google.golang.org/grpc"
	grpccredentials "google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/tholepin/thole/internal/pki"
)

const trustdTimeout = 5 * time.Second

// trustdClient requests a worker's API certificate from the control planes.
type trustdClient struct {
	Hosts             []string
	Token             string
	Accepted, Issuers []byte
	Request           pki.Request
}

// certificate returns a certificate and its key from the first host that gives one.
func (t trustdClient) certificate(ctx context.Context) ([]byte, error) {
	issuer, err := pki.ParseCertificate(t.Issuers)
	if err != nil {
		return nil, err
	}
	csr, key, err := pki.NewCSR(t.Request, issuer)
	if err != nil {
		return nil, err
	}

	var errs []error
	for _, host := range t.Hosts {
		certificate, err := t.ask(ctx, host, csr)
		if err != nil {
			errs = append(errs, fmt.Errorf("%s: %s", host, status.Convert(err).Message()))
			continue
		}
		issued, now := append(certificate, key...), time.Now()
		if pki.RenewAt(issued, t.Request, t.Issuers, now).After(now) {
			return issued, nil
		}
		errs = append(errs, fmt.Errorf("%s: its certificate is not from machine.ca, or one of the two clocks is wrong", host))
	}
	return nil, errors.Join(errs...)
}

func (t trustdClient) ask(ctx context.Context, host string, csr []byte) ([]byte, error) {
	conn, err := grpc.NewClient("passthrough:///"+net.JoinHostPort(host, strconv.Itoa(constants.TrustdPort)), grpc.WithNoProxy(),
		grpc.WithTransportCredentials(grpccredentials.NewTLS(&tls.Config{RootCAs: pki.Pool(t.Accepted), MinVersion: tls.VersionTLS13})))
	if err != nil {
		return nil, err
	}
	defer conn.Close()

	ctx, cancel := context.WithTimeout(metadata.AppendToOutgoingContext(ctx, "token", t.Token), trustdTimeout)
	defer cancel()
	response, err := security.NewSecurityServiceClient(conn).Certificate(ctx, &security.CertificateRequest{Csr: csr})
	return response.GetCrt(), err
}
