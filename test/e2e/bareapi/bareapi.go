//go:build e2e

// Package bareapi runs a real etcd and API server with no node, for tests of
// controllers that need nothing else of a cluster.
//
// The programs come out of the bundle. They listen on the loopback link of a
// network namespace that the test process gets from Main.
package bareapi

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"syscall"
	"testing"
	"time"

	"github.com/go-logr/logr"
	"github.com/siderolabs/talos/pkg/machinery/config/machine"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/vishvananda/netlink"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	clientcmd "k8s.io/client-go/tools/clientcmd/api/v1"
	"k8s.io/klog/v2"

	"github.com/tholepin/thole/internal/agent/reconcile/reconciletest"
	"github.com/tholepin/thole/internal/kube"
	"github.com/tholepin/thole/internal/pki"
	"github.com/tholepin/thole/internal/release"
	"github.com/tholepin/thole/internal/render"
	"github.com/tholepin/thole/internal/resources"
	"github.com/tholepin/thole/internal/testutil/testconfig"
	"github.com/tholepin/thole/test/e2e/harness"
)

const insideVariable = "THOLE_BARE_API"

// Main runs a package's tests again in namespaces of their own, in which all
// that they start ends with them.
func Main(m *testing.M) {
	err := enter(m)
	if _, ran := errors.AsType[*exec.ExitError](err); err != nil && !ran {
		fmt.Fprintln(os.Stderr, "run the tests in a network namespace:", err)
	}
	if err != nil {
		os.Exit(1)
	}
	os.Exit(0)
}

func enter(m *testing.M) error {
	if os.Getenv(insideVariable) != "" {
		if err := netlink.LinkSetUp(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Name: "lo"}}); err != nil {
			return err
		}
		klog.SetLogger(logr.Discard()) // As in the agent.
		os.Exit(m.Run())
	}
	// The child is killed when the thread that started it ends.
	runtime.LockOSThread()
	cmd := exec.Command("/proc/self/exe", os.Args[1:]...)
	cmd.Env, cmd.Stdout, cmd.Stderr = append(os.Environ(), insideVariable+"=1"), os.Stdout, os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNET, Cloneflags: syscall.CLONE_NEWPID, Pdeathsig: syscall.SIGKILL}
	return cmd.Run()
}

// Server is an API server that trusts the keys of testconfig.
type Server struct {
	kubernetes.Interface
	Access     resources.Access
	kubeconfig string
}

// Start returns a server that is ready, and that ends with the test.
func Start(t testing.TB) *Server {
	t.Helper()
	require.NotEmpty(t, os.Getenv(insideVariable), "TestMain must call bareapi.Main")
	dir, node := t.TempDir(), testconfig.Node(t, machine.TypeControlPlane)
	write := func(name string, data []byte) string {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), data, 0o600))
		return filepath.Join(dir, name)
	}
	ca, err := pki.ParseCA(node.Cluster.CA)
	require.NoError(t, err)
	// One certificate serves both ends.
	pair, err := ca.Issue(pki.Request{
		CommonName: "test", Organizations: []string{"system:masters"}, Hosts: []string{"127.0.0.1"}, Server: true, Client: true, Lifetime: pki.Day,
	}, time.Now())
	require.NoError(t, err)
	pairFile, keyFile := write("pair.pem", pair), write("accounts.key", node.ControlPlane.ServiceAccountKey.Key)

	const etcdURL = "http://127.0.0.1:2379"
	run(t, extract(t, release.EtcdImage, "etcd", dir), "--data-dir="+filepath.Join(dir, "data"), "--unsafe-no-fsync",
		"--listen-client-urls="+etcdURL, "--advertise-client-urls="+etcdURL, "--log-level=error")
	run(t, extract(t, release.KubernetesImage("kube-apiserver", release.KubernetesVersion), "kube-apiserver", dir),
		"--etcd-servers="+etcdURL, "--bind-address=127.0.0.1", "--advertise-address="+node.Host.Addresses[0].String(),
		"--tls-cert-file="+pairFile, "--tls-private-key-file="+pairFile, "--client-ca-file="+write("ca.crt", node.Cluster.CA.Crt),
		"--service-account-key-file="+keyFile, "--service-account-signing-key-file="+keyFile, "--service-account-issuer=https://test",
		"--service-cluster-ip-range="+node.Network.ServiceSubnets[0].String(), "--allow-privileged")

	s := &Server{Access: resources.Access{Server: node.LocalAPIServer(), CAs: string(node.Cluster.CA.Crt), Certificate: string(pair)}}
	s.kubeconfig = write("kubeconfig", render.Kubeconfig("bare", "test",
		clientcmd.Cluster{Server: s.Access.Server, CertificateAuthorityData: node.Cluster.CA.Crt},
		clientcmd.AuthInfo{ClientCertificateData: pair, ClientKeyData: pair}))
	s.Interface, err = kube.Client(s.Access)
	require.NoError(t, err)
	harness.Eventually(t, func(c *assert.CollectT) {
		require.NoError(c, s.Discovery().RESTClient().Get().AbsPath("/readyz").Do(t.Context()).Error())
		_, err := s.CoreV1().Services(metav1.NamespaceDefault).Get(t.Context(), "kubernetes", metav1.GetOptions{})
		require.NoError(c, err)
	})
	return s
}

// ControlPlane returns the state of a control plane whose API server this is.
func (s *Server) ControlPlane(t *testing.T) *reconciletest.Env {
	t.Helper()
	env := reconciletest.New(t)
	resources.KubeAccess.Put(env, s.Access)
	resources.APIServerStatus.Put(env, resources.APIServerHealth{Ready: true, HasServed: true})
	return env
}

// REST returns an administrator's settings for a client, without a limit on its rate.
func (s *Server) REST() *rest.Config {
	pair := []byte(s.Access.Certificate)
	return &rest.Config{Host: s.Access.Server, QPS: -1, TLSClientConfig: rest.TLSClientConfig{CAData: []byte(s.Access.CAs), CertData: pair, KeyData: pair}}
}

// Kubectl is a kubectl command.
func (s *Server) Kubectl(args ...string) harness.Command {
	return harness.Program("kubectl", append([]string{"--kubeconfig", s.kubeconfig, "--cache-dir", s.kubeconfig + ".cache"}, args...)...)
}

func run(t testing.TB, program string, args ...string) {
	t.Helper()
	log, err := os.Create(program + ".log")
	require.NoError(t, err)
	cmd := exec.Command(program, args...)
	cmd.Stdout, cmd.Stderr = log, log
	require.NoError(t, cmd.Start())
	t.Cleanup(func() {
		assert.NoError(t, errors.Join(cmd.Process.Kill(), log.Close()))
		_ = cmd.Wait() // It was killed.
		if text, _ := os.ReadFile(log.Name()); t.Failed() {
			t.Logf("the end of the log of %s:\n%s", filepath.Base(program), text[max(len(text)-1500, 0):])
		}
	})
}
