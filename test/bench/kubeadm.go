//go:build e2e && long && linux

package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"sigs.k8s.io/yaml"

	"github.com/tholepin/thole/internal/host/files"
	"github.com/tholepin/thole/internal/paths"
	"github.com/tholepin/thole/internal/release"
	"github.com/tholepin/thole/pkg/localcluster"
)

const (
	kubeadmName = "kubeadm"

	kubernetesPrograms = ".cache/kubernetes-" + release.KubernetesVersion + "/bin"
	standInBinary      = workDir + "/stand-in"
	// libexec is the folder beside its binary that a local node can see.
	libexec = "libexec/thole"

	// These paths are inside a node.
	kubeadmConfig = "/etc/kubeadm.yaml"
	kubeadmLog    = "/var/log/kubeadm.log"
	kubeadmWaits  = "/run/kubeadm-waits"
)

// nodeRegistration makes kubeadm continue on a kernel that it does not recognize.
const nodeRegistration = `nodeRegistration: {criSocket: "unix://` + containerdSocket + `", ignorePreflightErrors: [SystemVerification, Swap]}`

// initConfig is a format for the token, the certificate key and the endpoint. It keeps kubeadm's
// defaults, except for the bundle's versions and what a local node needs. kube-proxy must not
// resize the connection table, which the whole machine shares.
const initConfig = `apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
bootstrapTokens: [{token: %q}]
certificateKey: %q
` + nodeRegistration + `
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
controlPlaneEndpoint: %q
kubernetesVersion: v` + release.KubernetesVersion + `
etcd: {local: {imageTag: v` + release.EtcdVersion + `}}
dns: {imageTag: v` + release.CoreDNSVersion + `}
networking: {podSubnet: ` + podNetwork + `}
`

const componentConfigs = `---
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
cgroupDriver: cgroupfs
failCgroupV1: false
failSwapOn: false
oomScoreAdj: 0
imageGCHighThresholdPercent: 100
evictionHard: ` + noEviction + `
---
apiVersion: kubeproxy.config.k8s.io/v1alpha1
kind: KubeProxyConfiguration
mode: nftables
oomScoreAdj: 0
conntrack: {maxPerCore: 0}
`

// joinConfig is a format for the token and the endpoint. It pins no CA, because it is written
// before the CA exists.
const joinConfig = `apiVersion: kubeadm.k8s.io/v1beta4
kind: JoinConfiguration
discovery: {bootstrapToken: {token: %q, apiServerEndpoint: %q, unsafeSkipCAVerification: true}}
` + nodeRegistration + "\n"

// kubeadm is the real program, in nodes that run standIn in the agent's place.
type kubeadm struct{}

func installKubeadm(ctx context.Context) (kubeadm, error) {
	dir := filepath.Join(workDir, libexec)
	self, err := os.Executable()
	if err := errors.Join(err, os.MkdirAll(dir, 0o755)); err != nil {
		return kubeadm{}, err
	}
	// Copies, unlike links, are sure to be in the page cache, as the images are.
	return kubeadm{}, errors.Join(
		command(ctx, "cp", self, standInBinary),
		command(ctx, "cp", "-rL", "bin/"+libexec+"/.", kubernetesPrograms+"/kubeadm", kubernetesPrograms+"/kubelet", dir))
}

func (kubeadm) layout() layout {
	return layout{name: kubeadmName, binary: standInBinary, containerdRoot: "/var/lib/containerd", containerdSocket: containerdSocket}
}

func (kubeadm) configure(ctx context.Context, c *cluster) (action, []figure, error) {
	nodes := c.Nodes()
	secret := strings.ToLower(rand.Text())
	tokenID, endpoint := secret[:6], apiServer(nodes[0])
	token, certificateKey := tokenID+"."+secret[6:22], fmt.Sprintf("%x", rand.Text()+rand.Text())[:64]

	var runs []action
	for i, node := range nodes {
		args, config := []string{"join"}, fmt.Sprintf(joinConfig, token, endpoint)
		switch {
		case i == 0:
			args, config = []string{"init"}, fmt.Sprintf(initConfig, token, certificateKey, endpoint)+componentConfigs
			if len(nodes) > 1 {
				args = append(args, "--upload-certs")
			}
		case node.ControlPlane:
			config += fmt.Sprintf("controlPlane: {certificateKey: %q}\n", certificateKey)
		}
		if err := os.WriteFile(inside(node, kubeadmConfig), []byte(config), 0o600); err != nil {
			return nil, nil, err
		}
		run, err := prepareKubeadm(ctx, c, node, args)
		if err != nil {
			return nil, nil, err
		}
		runs = append(runs, run)
	}

	return func(ctx context.Context) error {
		if err := runs[0](ctx); err != nil {
			return err
		}
		admin, err := os.ReadFile(inside(nodes[0], "/etc/kubernetes/admin.conf"))
		if err != nil {
			return err
		}
		if err := files.Write(c.Kubeconfig(), admin, files.Private); err != nil || len(nodes) == 1 {
			return err
		}
		return joinAll(ctx, c, tokenID, runs[1:])
	}, nil, nil
}

// joinAll starts every join at once, as soon as the token is valid. A join that started earlier
// would wait five seconds before it tried again.
func joinAll(ctx context.Context, c *cluster, tokenID string, joins []action) error {
	if err := c.pollAPI(ctx, "the token's signature", func(ctx context.Context, client kubernetes.Interface) error {
		info, err := client.CoreV1().ConfigMaps(metav1.NamespacePublic).Get(ctx, "cluster-info", metav1.GetOptions{})
		if err == nil && info.Data["jws-kubeconfig-"+tokenID] == "" {
			return errors.New("cluster-info is not signed")
		}
		return err
	}); err != nil {
		return err
	}
	group, ctx := errgroup.WithContext(ctx)
	for _, join := range joins {
		group.Go(func() error { return join(ctx) })
	}
	return group.Wait()
}

// prepareKubeadm starts a shell in a node before the timing begins, and returns the step that runs
// kubeadm in it.
func prepareKubeadm(ctx context.Context, c *cluster, node localcluster.Node, args []string) (action, error) {
	const script = `: >` + kubeadmWaits + `; read _ && exec kubeadm "$@" --config ` + kubeadmConfig + ` >` + kubeadmLog + ` 2>&1`
	gate, opener, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	ended := make(chan error, 1)
	go func() {
		err := c.Exec(ctx, node.Address, localcluster.Command{Args: append([]string{"sh", "-c", script, "sh"}, args...), Stdin: gate})
		ended <- errors.Join(err, gate.Close(), opener.Close())
	}()
	err = poll(ctx, "a shell in "+node.Name, func(context.Context) error {
		_, err := os.Stat(inside(node, kubeadmWaits))
		return err
	})

	return func(ctx context.Context) error {
		_, err := opener.WriteString("\n")
		if err == nil {
			select {
			case err = <-ended:
			case <-ctx.Done():
				err = context.Cause(ctx)
			}
		}
		if err != nil {
			output, _ := os.ReadFile(c.disk(node, kubeadmLog)) // It serves only to explain.
			return fmt.Errorf("kubeadm %s: %w: %s", args[0], err, tail(output))
		}
		return nil
	}, err
}

// editFlag changes the manifest itself, which is quicker than any kubeadm command.
func (kubeadm) editFlag(c *cluster) (action, error) {
	dir := inside(c.Nodes()[0], paths.KubeletManifests)
	// The kubelet ignores a file whose name starts with a dot.
	manifest, edited := dir+"/kube-apiserver.yaml", dir+"/.edited"
	text, err := os.ReadFile(manifest)
	if err != nil {
		return nil, err
	}
	var pod corev1.Pod
	if err := yaml.Unmarshal(text, &pod); err != nil {
		return nil, fmt.Errorf("parse %s: %w", manifest, err)
	}
	server := &pod.Spec.Containers[0]
	server.Command = append(server.Command, "--"+changedFlag+"="+changedValue)
	if text, err = yaml.Marshal(pod); err != nil {
		return nil, err
	}
	return func(context.Context) error { return os.Rename(edited, manifest) }, os.WriteFile(edited, text, 0o600)
}
