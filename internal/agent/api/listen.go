package api

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"time"

	talosx509 "github.com/siderolabs/crypto/x509"
	"github.com/siderolabs/talos/pkg/machinery/api/security"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"

	"github.com/tholepin/thole/internal/agent/reconcile"
	"github.com/tholepin/thole/internal/host/etcdpeer"
	"github.com/tholepin/thole/internal/pki"
	"github.com/tholepin/thole/internal/resources"
)

// drainTime lets calls finish before a port closes, above all the reply to a first config.
const drainTime = time.Second

// Controllers returns the controllers that open and close the ports of the API and of trustd.
func (s *Server) Controllers() []reconcile.Controller {
	return []reconcile.Controller{s.listener("apid", s.chooseGateway), s.listener("trustd", s.chooseTrustd)}
}

// service is one mode of serving a port, such as maintenance mode or mutual TLS.
type service struct {
	mode  string
	serve func(ctx context.Context, listening func()) error
}

// listener returns a controller that serves whatever choose returns. For nil it closes the port.
// choose may return a service together with what a fuller one waits for.
func (s *Server) listener(id string, choose func(resources.Reader) (*service, error)) reconcile.Controller {
	var status resources.ServiceStatus
	return reconcile.Controller{
		Name:    id,
		Inputs:  resources.NodeAnd(resources.APICerts, resources.Intent),
		Outputs: resources.ServiceOutputs(id),
		Reconcile: func(_ context.Context, p *reconcile.Pass) error {
			chosen, err := choose(p)
			if chosen == nil && err == nil {
				return nil
			}
			if chosen != nil {
				listening, failure := p.Go(reconcile.Task{Name: id, Key: chosen.mode, Work: chosen.serve})
				err = cmp.Or(reconcile.Until(listening, failure, "the port of "+id), err)
			}
			if now := time.Now(); err != nil {
				status = status.With(resources.Preparing, err.Error(), now)
			} else if status.State != resources.Running {
				status = status.With(resources.Running, "Listening "+chosen.mode, now).WithHealth(nil, now)
			}
			resources.PutService(p, id, status)
			p.Unfinished(err)
			return nil
		},
	}
}

var errNoCertificate = reconcile.Waiting("this node's API certificate")

func (s *Server) chooseGateway(r resources.Reader) (*service, error) {
	forPool := &service{mode: "for the host's pool", serve: s.servePool}
	switch configured := resources.Model.Get(r) != nil; {
	// Stay closed while a reset is under way, because a client takes maintenance mode to mean that
	// it has finished.
	case !configured && resources.Intent.Get(r) != nil:
		return nil, nil
	case !configured && s.node.Pool != nil:
		return forPool, nil
	case !configured && len(s.node.MaintenanceFrom) == 0:
		return nil, nil
	case !configured:
		return &service{mode: "in maintenance mode", serve: s.serveMaintenance}, nil
	// A worker whose control planes are gone must still be released.
	case resources.APICerts.Get(r) == nil && s.node.Pool != nil:
		return forPool, errNoCertificate
	case resources.APICerts.Get(r) == nil:
		return nil, errNoCertificate
	default:
		return &service{mode: "with mutual TLS", serve: func(ctx context.Context, listening func()) error {
			gateway := s.newGateway(s.gatewayTLS(), s.admit)
			etcdpeer.Register(gateway, s.etcdAnnounced)
			return serve(ctx, gateway, s.address, nil, listening)
		}}, nil
	}
}

func (s *Server) chooseTrustd(r resources.Reader) (*service, error) {
	switch {
	case resources.ControlPlane(r) == nil:
		return nil, nil
	case resources.APICerts.Get(r) == nil:
		return nil, errNoCertificate
	default:
		return &service{mode: "for workers", serve: func(ctx context.Context, listening func()) error {
			server := grpc.NewServer(append(recoverPanics(s.node.Log),
				grpc.Creds(credentials.NewTLS(s.serverTLS(tls.NoClientCert))), grpc.MaxRecvMsgSize(maxCSRSize), grpc.ConnectionTimeout(handshakeTimeout))...)
			security.RegisterSecurityServiceServer(server, trustd{Server: s})
			return serve(ctx, server, s.trustdAddress, nil, listening)
		}}, nil
	}
}

// serverTLS reads the certificate and the CAs at each handshake, so that a new
// one takes effect at once.
func (s *Server) serverTLS(clients tls.ClientAuthType) *tls.Config {
	return &tls.Config{MinVersion: tls.VersionTLS13, GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) {
		certs := resources.APICerts.Get(s.view)
		if certs == nil {
			return nil, errNoCertificate
		}
		pair, err := tls.X509KeyPair(certs.Server.Crt, certs.Server.Key)
		return &tls.Config{
			MinVersion: tls.VersionTLS13, NextProtos: []string{"h2"}, Certificates: []tls.Certificate{pair},
			ClientAuth: clients, ClientCAs: pki.Pool(pki.Bundle(certs.AcceptedCAs)), SessionTicketsDisabled: true,
		}, err
	}}
}

func (s *Server) serveMaintenance(ctx context.Context, listening func()) error {
	text, err := pki.SelfSigned(pki.Request{CommonName: "maintenance", Server: true, Lifetime: pki.Year}, time.Now())
	if err != nil {
		return err
	}
	pair, err := tls.X509KeyPair(text, text)
	if err != nil {
		return err
	}
	gateway := s.newGateway(&tls.Config{MinVersion: tls.VersionTLS13, Certificates: []tls.Certificate{pair}}, s.admitAnonymous)
	return serve(ctx, gateway, s.address, s.node.MaintenanceFrom, func() {
		s.node.Log.Info("ready for 'talosctl apply-config --insecure'",
			zap.Stringers("from", s.node.MaintenanceFrom), zap.Stringer("cert-fingerprint", talosx509.SPKIFingerprint(pair.Leaf)))
		listening()
	})
}

// serve runs a server until the context ends. If sources is not nil, it closes connections from any
// other address.
func serve(ctx context.Context, server *grpc.Server, address string, sources []netip.Prefix, listening func()) error {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", address)
	if err != nil {
		return err
	}
	if sources != nil {
		listener = sourceFilter{Listener: listener, sources: sources}
	}
	defer context.AfterFunc(ctx, func() {
		defer time.AfterFunc(drainTime, server.Stop).Stop()
		server.GracefulStop()
	})()
	listening()
	if err := server.Serve(listener); err != nil && !errors.Is(err, grpc.ErrServerStopped) {
		server.Stop()
		return fmt.Errorf("serve %s: %w", address, err)
	}
	return nil
}

type sourceFilter struct {
	net.Listener
	sources []netip.Prefix
}

func (f sourceFilter) Accept() (net.Conn, error) {
	for {
		conn, err := f.Listener.Accept()
		if err != nil {
			return nil, err
		}
		remote, _ := netip.ParseAddrPort(conn.RemoteAddr().String())
		if slices.ContainsFunc(f.sources, func(source netip.Prefix) bool { return source.Contains(remote.Addr().Unmap().WithZone("")) }) {
			return conn, nil
		}
		_ = conn.Close()
	}
}
