//go:build e2e

package talosaccess

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"sync/atomic"
	"testing"
	"time"

	"github.com/siderolabs/talos/pkg/machinery/config/machine"
	"github.com/siderolabs/talos/pkg/machinery/resources/k8s"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tholepin/thole/internal/render"
	"github.com/tholepin/thole/internal/resources"
	"github.com/tholepin/thole/internal/testutil/testconfig"
	"github.com/tholepin/thole/test/e2e/bareapi"
	"github.com/tholepin/thole/test/e2e/harness"
)

func TestMain(m *testing.M) { bareapi.Main(m) }

func TestOnAnAPIServer(t *testing.T) {
	const on = `machine: {features: {kubernetesTalosAPIAccess: {enabled: true, allowedRoles: ["os:reader"], allowedKubernetesNamespaces: [default]}}}`
	api := bareapi.Start(t)
	node := func(name string, patches ...string) render.Node {
		node := testconfig.Node(t, machine.TypeControlPlane, patches...)
		node.Host.Hostname = name
		return node
	}
	var ahead atomic.Int64
	now := func() time.Time { return time.Now().Add(time.Duration(ahead.Load())) }
	a, b := api.ControlPlane(t), api.ControlPlane(t)
	a.SetNode(node("a", on))
	b.SetNode(node("b"))
	a.Start(Endpoints(), Accounts(now))

	// The Service and the CRD come after the controllers have started, as on a node.
	bootstrap, _ := node("a", on).BootstrapConfig()
	all := render.BootstrapManifests(bootstrap, node("a").Secrets())
	for _, manifest := range all[len(all)-2:] {
		text, err := json.Marshal(manifest.Objects[0])
		require.NoError(t, err)
		api.Kubectl("create", "-f", "-").With(string(text)).Run(t)
	}

	ask := func(t *testing.T, namespace, name, role string) {
		text := fmt.Sprintf(`{"apiVersion": "talos.dev/v1alpha1", "kind": "ServiceAccount", "metadata": {"name": %q}, "spec": {"roles": [%q]}}`, name, role)
		harness.Eventually(t, func(t *assert.CollectT) { api.Kubectl("-n", namespace, "apply", "-f", "-").With(text).Run(t) })
	}
	expectStatus := func(t *testing.T, namespace, name, want string) {
		harness.Eventually(t, func(t *assert.CollectT) {
			assert.Regexp(t, want, api.Kubectl("-n", namespace, "get", "tsa", name, "-o", "jsonpath={.status.failureReason}").Run(t))
		})
	}
	// issued waits for a Secret that is not the given one.
	issued := func(t *testing.T, name string, other *corev1.Secret) (secret *corev1.Secret) {
		harness.Eventually(t, func(c *assert.CollectT) {
			var err error
			secret, err = api.CoreV1().Secrets("default").Get(t.Context(), name, metav1.GetOptions{})
			require.NoError(c, err)
			assert.True(c, other == nil || secret.ResourceVersion != other.ResourceVersion)
		})
		return secret
	}
	expectNone := func(t *testing.T, namespace, name string) {
		harness.Eventually(t, func(c *assert.CollectT) {
			_, err := api.CoreV1().Secrets(namespace).Get(t.Context(), name, metav1.GetOptions{})
			assert.True(c, apierrors.IsNotFound(err))
		})
	}

	t.Run("the Service follows the control planes", func(t *testing.T) {
		for want, addrs := range map[string][]string{"192.0.2.1 192.0.2.2": {"192.0.2.1", "192.0.2.2"}, "192.0.2.2": {"192.0.2.2", "2001:db8::2"}} {
			resources.Endpoints.ID(k8s.ControlPlaneAPIServerEndpointsID).
				Put(a, k8s.EndpointSpec{Addresses: []netip.Addr{netip.MustParseAddr(addrs[0]), netip.MustParseAddr(addrs[1])}})
			harness.Eventually(t, func(t *assert.CollectT) {
				assert.Equal(t, want, api.Kubectl("get", "endpointslices", "-l", "kubernetes.io/service-name=talos", "-o", "jsonpath={..addresses[*]}").Run(t))
			})
		}
	})

	t.Run("only allowed namespaces and roles", func(t *testing.T) {
		ask(t, "kube-public", "outsider", "os:reader")
		expectStatus(t, "kube-public", "outsider", "allowedKubernetesNamespaces")
		expectNone(t, "kube-public", "outsider")

		ask(t, "default", "app", "os:reader")
		issued(t, "app", nil)
		ask(t, "default", "app", "os:admin")
		expectStatus(t, "default", "app", "allowedRoles")
		expectNone(t, "default", "app")
		ask(t, "default", "app", "os:reader")
		expectStatus(t, "default", "app", "^$")
	})

	t.Run("another Secret of the name is left alone", func(t *testing.T) {
		api.Kubectl("create", "secret", "generic", "taken", "--from-literal=config=theirs").Run(t)
		ask(t, "default", "taken", "os:reader")
		expectStatus(t, "default", "taken", "not Thole's")
		assert.Equal(t, "theirs", string(issued(t, "taken", nil).Data["config"]))
	})

	t.Run("restored, renewed and withdrawn", func(t *testing.T) {
		first := issued(t, "app", nil)
		api.Kubectl("delete", "secret", "app", "--wait=false").Run(t)
		second := issued(t, "app", first)

		// Move the clock, then create an account only to trigger a pass.
		ahead.Store(int64(lifetime / 2))
		ask(t, "default", "brief", "os:reader")
		renewed := issued(t, "app", second)
		assert.True(t, credentialsIn(renewed).leaf.NotAfter.After(time.Now().Add(lifetime)))

		issued(t, "brief", nil)
		api.Kubectl("delete", "tsa", "brief").Run(t)
		expectNone(t, "default", "brief")

		// A control plane with access off writes its own refusal once, and deletes no Secret that
		// another issued.
		b.Start(Accounts(now))
		expectStatus(t, "kube-public", "outsider", "not enabled")
		assert.Equal(t, renewed.ResourceVersion, issued(t, "app", nil).ResourceVersion)
		a.SetNode(node("a"))
		expectNone(t, "default", "app")
	})
}
