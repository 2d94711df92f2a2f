// Package member joins, changes and removes one node of a cluster, from outside it.
//
// It uses only the Talos API and Kubernetes. Each operation can be run again after it was cut
// off at any point, and says what it is waiting for. A config goes to a host that has not proved
// who it is only in Configure, as a node in maintenance mode cannot.
package member

import (
	"context"
	"crypto/tls"
	"encoding/base64"
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"time"
	"unicode"

	cosiapi "github.com/cosi-project/runtime/api/v1alpha1"
	"github.com/cosi-project/runtime/pkg/state"
	cosiclient "github.com/cosi-project/runtime/pkg/state/protobuf/client"
	talosx509 "github.com/siderolabs/crypto/x509"
	"github.com/siderolabs/talos/pkg/machinery/api/machine"
	talosconfig "github.com/siderolabs/talos/pkg/machinery/client/config"
	"github.com/siderolabs/talos/pkg/machinery/constants"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/tholepin/thole/internal/pki"
	"github.com/tholepin/thole/internal/resources"
)

const (
	// probeTimeout is how long a node has to answer at all, and callTimeout to do one thing.
	probeTimeout, callTimeout = 5 * time.Second, time.Minute
	pollPeriod                = 500 * time.Millisecond
)

// Credentials are an administrator's, for the Talos API.
type Credentials struct{ tls *tls.Config }

// NewCredentials takes the API's CA and a client certificate, in PEM.
func NewCredentials(ca []byte, client *talosx509.PEMEncodedCertificateAndKey) (Credentials, error) {
	certificate, err := tls.X509KeyPair(client.Crt, client.Key)
	return Credentials{&tls.Config{RootCAs: pki.Pool(ca), Certificates: []tls.Certificate{certificate}, MinVersion: tls.VersionTLS13}}, err
}

// CredentialsOf takes the credentials of a talosconfig's context.
func CredentialsOf(context *talosconfig.Context) (Credentials, error) {
	var pem [3][]byte
	for i, text := range []string{context.CA, context.Crt, context.Key} {
		var err error
		if pem[i], err = base64.StdEncoding.DecodeString(text); err != nil {
			return Credentials{}, errors.New("its ca, crt and key must be in base64")
		}
	}
	return NewCredentials(pem[0], &talosx509.PEMEncodedCertificateAndKey{Crt: pem[1], Key: pem[2]})
}

// Node is the Talos API of one node.
type Node struct {
	Address netip.Addr
	// Via, if set, is a control plane that forwards the calls.
	Via         netip.Addr
	Credentials Credentials
}

// Progress is told what an operation is waiting for.
type Progress func(waitingFor string)

// connection is to one node.
type connection struct {
	*grpc.ClientConn
	machine.MachineServiceClient
	state state.State
}

// dial makes a new connection. One that was kept would back off for seconds after the node has
// restarted its API or changed its certificate.
func (n Node) dial(anonymous bool) (*connection, error) {
	security, host := n.Credentials.tls, n.Address
	if anonymous {
		security = &tls.Config{InsecureSkipVerify: true} // A node in maintenance mode has a throwaway certificate.
	}
	if n.Via.IsValid() {
		host = n.Via
	}
	conn, err := grpc.NewClient("passthrough:///"+netip.AddrPortFrom(host, constants.ApidPort).String(), grpc.WithTransportCredentials(credentials.NewTLS(security)),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(constants.GRPCMaxMessageSize)))
	if err != nil {
		return nil, err
	}
	return &connection{conn, machine.NewMachineServiceClient(conn), state.WrapCore(cosiclient.NewAdapter(cosiapi.NewStateClient(conn)))}, nil
}

// call runs some calls on a new connection, within a time limit.
func (n Node) call(ctx context.Context, limit time.Duration, calls func(context.Context, *connection) error) error {
	return n.callAs(ctx, false, limit, calls)
}

func (n Node) callAs(ctx context.Context, anonymous bool, limit time.Duration, calls func(context.Context, *connection) error) error {
	c, err := n.dial(anonymous)
	if err != nil {
		return err
	}
	defer c.Close()
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	if n.Via.IsValid() {
		ctx = metadata.AppendToOutgoingContext(ctx, "node", n.Address.String())
	}
	if err := calls(ctx, c); err != nil {
		return callError{status.Convert(err)}
	}
	return nil
}

// callError is a node's answer without gRPC's wording.
type callError struct{ status *status.Status }

func (e callError) Error() string              { return Printable(e.status.Message()) }
func (e callError) GRPCStatus() *status.Status { return e.status }

// Printable drops control characters but line breaks, because text from nodes goes to a terminal.
func Printable(text string) string {
	return strings.Map(func(r rune) rune {
		if r != '\n' && unicode.IsControl(r) {
			return -1
		}
		return r
	}, text)
}

// transient reports whether the same call may work a moment later.
func transient(err error) bool {
	code := status.Code(err)
	return code == codes.Unavailable || code == codes.DeadlineExceeded
}

// await calls look until it returns "" or an error. Any other text says what it is waiting for.
func await(ctx context.Context, progress Progress, look func() (waitingFor string, err error)) error {
	for last := "an answer"; ; {
		waitingFor, err := look()
		switch {
		case ctx.Err() != nil:
			return fmt.Errorf("%w, waiting for %s", context.Cause(ctx), last)
		case err != nil || waitingFor == "":
			return err
		}
		last = waitingFor
		progress(last)
		select {
		case <-ctx.Done():
		case <-time.After(pollPeriod):
		}
	}
}

// retry makes calls until they succeed, or fail in a way that waiting cannot cure.
func (n Node) retry(ctx context.Context, progress Progress, calls func(context.Context, *connection) error) error {
	return await(ctx, progress, func() (string, error) {
		err := n.call(ctx, callTimeout, calls)
		if transient(err) {
			return "its API: " + err.Error(), nil
		}
		return "", err
	})
}

// optional returns a resource's spec, or nil if the node does not have it.
func optional[S any](ctx context.Context, c *connection, handle resources.Single[S]) (*S, error) {
	spec, err := resources.Fetch(ctx, c.state, handle)
	if state.IsNotFoundError(err) {
		return nil, nil
	}
	return spec, err
}
