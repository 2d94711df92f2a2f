package api

import (
	"archive/tar"
	"compress/gzip"
	"errors"
	"time"

	"github.com/siderolabs/talos/pkg/machinery/api/common"
	"github.com/siderolabs/talos/pkg/machinery/api/machine"
	"github.com/siderolabs/talos/pkg/machinery/constants"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/emptypb"
	clientcmd "k8s.io/client-go/tools/clientcmd/api/v1"

	"github.com/tholepin/thole/internal/pki"
	"github.com/tholepin/thole/internal/render"
	"github.com/tholepin/thole/internal/resources"
)

// controlPlane returns the node if it is a control plane, and otherwise the error that a Talos
// worker gives.
func (s *Server) controlPlane(what string) (*render.Node, error) {
	node := resources.ControlPlane(s.view)
	if node == nil {
		return nil, status.Errorf(codes.Unimplemented, "%s is only available on control plane nodes", what)
	}
	return node, nil
}

func (m machineService) Kubeconfig(_ *emptypb.Empty, stream machine.MachineService_KubeconfigServer) error {
	node, err := m.controlPlane("kubeconfig")
	if err != nil {
		return err
	}
	text, err := adminKubeconfig(node, time.Now())
	if err != nil {
		return status.Errorf(codes.Internal, "make a kubeconfig: %v", err)
	}

	compressed := gzip.NewWriter(dataWriter(stream.Send))
	archive := tar.NewWriter(compressed)
	if err := archive.WriteHeader(&tar.Header{Name: "kubeconfig", Mode: 0o600, Size: int64(len(text)), ModTime: time.Now()}); err != nil {
		return err
	}
	_, err = archive.Write(text)
	return errors.Join(err, archive.Close(), compressed.Close())
}

func adminKubeconfig(node *render.Node, now time.Time) ([]byte, error) {
	ca, err := pki.ParseCA(node.Cluster.CA)
	if err != nil {
		return nil, err
	}
	issued, err := ca.Issue(pki.Request{
		CommonName: constants.KubernetesAdminCertCommonName, Organizations: []string{constants.KubernetesAdminCertOrganization},
		Client: true, Lifetime: node.ControlPlane.AdminCertLifetime,
	}, now)
	if err != nil {
		return nil, err
	}
	pair := pki.Split(issued)
	return render.Kubeconfig(node.Cluster.Name, "admin",
		clientcmd.Cluster{Server: node.Cluster.Endpoint.URL, CertificateAuthorityData: pki.Bundle(node.Cluster.AcceptedCAs)},
		clientcmd.AuthInfo{ClientCertificateData: pair.Crt, ClientKeyData: pair.Key}), nil
}

// dataWriter is an io.Writer over a server's stream.
type dataWriter func(*common.Data) error

func (send dataWriter) Write(data []byte) (int, error) {
	if err := send(&common.Data{Bytes: data}); err != nil {
		return 0, err
	}
	return len(data), nil
}
