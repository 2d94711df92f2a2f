package servingcerts

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/tholepin/thole/internal/pki"
)

// credentialKey is where Kubernetes 1.32 and later record, in a request, the
// client certificate with which it was made.
const credentialKey = "authentication.kubernetes.io/credential-id"

// localKubelet identifies the kubelet of this control plane. Its name is not
// enough: the bootstrap token in a worker's config gets a client certificate for any name.
type localKubelet struct {
	node string
	// credentials has the ID of each client certificate that the kubelet has had.
	credentials []string
}

// readLocalKubelet reads the kubelet's client certificates from dir. An unreadable file is skipped,
// which at worst leaves a request pending.
func readLocalKubelet(node, dir string) localKubelet {
	kubelet := localKubelet{node: node}
	files, _ := filepath.Glob(filepath.Join(dir, "kubelet-client-*.pem"))
	for _, file := range files {
		text, _ := os.ReadFile(file)
		if certificate, err := pki.ParseCertificate(text); err == nil {
			kubelet.credentials = append(kubelet.credentials, fmt.Sprintf("X509SHA256=%x", sha256.Sum256(certificate.Raw)))
		}
	}
	return kubelet
}

// sent reports whether this kubelet made a request. Before Kubernetes 1.32 only the node name can
// be compared.
func (k localKubelet) sent(r servingRequest) bool {
	return r.node == k.node && (r.credential == "" || slices.Contains(k.credentials, r.credential))
}
