package talosaccess

import (
	"slices"
	"testing"
	"time"

	clientconfig "github.com/siderolabs/talos/pkg/machinery/client/config"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/tholepin/thole/internal/config"
	"github.com/tholepin/thole/internal/testutil/testconfig"
)

func fixture(t *testing.T) (issuer, account, *corev1.Secret) {
	ca := testconfig.Secrets(t).Certs.OS
	i := issuer{node: "a", ca: ca, accepted: ca.Crt, now: time.Now(), allowed: &config.APIAccess{
		Roles: []string{"os:reader", "os:etcd:backup", "os:operator"}, Namespaces: []string{"backup"},
	}}
	a := account{NamespacedName: types.NamespacedName{Namespace: "backup", Name: "job"}, uid: "1", roles: []string{"os:etcd:backup", "os:reader"}}
	secret, err := i.issue(a)
	require.NoError(t, err)
	return i, a, secret
}

func TestIssue(t *testing.T) {
	i, a, secret := fixture(t)
	talosconfig, err := clientconfig.FromBytes(secret.Data["config"])
	require.NoError(t, err)
	assert.Equal(t, []string{"talos.default"}, talosconfig.Contexts[talosconfig.Context].Endpoints)
	leaf := credentialsIn(secret).leaf
	assert.ElementsMatch(t, a.roles, leaf.Subject.Organization)
	assert.WithinDuration(t, i.now.Add(6*time.Hour), leaf.NotAfter, time.Second)
}

func TestDecide(t *testing.T) {
	type change func(*issuer, *account, *corev1.Secret)
	var (
		peer    change = func(i *issuer, _ *account, _ *corev1.Secret) { i.node = "b" }
		off     change = func(i *issuer, _ *account, _ *corev1.Secret) { i.allowed = nil }
		moved   change = func(_ *issuer, a *account, _ *corev1.Secret) { a.Namespace = "default" }
		remade  change = func(_ *issuer, a *account, _ *corev1.Secret) { a.uid = "2" }
		damaged change = func(_ *issuer, _ *account, s *corev1.Secret) { s.Data["config"] = []byte("contexts: {default: }") }
		rotated change = func(i *issuer, _ *account, _ *corev1.Secret) { i.ca = testconfig.Secrets(t).Certs.K8s }
		trusts  change = func(i *issuer, _ *account, _ *corev1.Secret) { i.accepted = slices.Concat(i.accepted, i.accepted) }
	)
	after := func(d time.Duration) change {
		return func(i *issuer, _ *account, _ *corev1.Secret) { i.now = i.now.Add(d) }
	}
	roles := func(roles ...string) change { return func(_ *issuer, a *account, _ *corev1.Secret) { a.roles = roles } }

	for name, test := range map[string]struct {
		changes []change
		issue   bool
		refusal string
	}{
		"fresh":                      {changes: []change{after(2 * time.Hour)}},
		"at half its life":           {changes: []change{after(3 * time.Hour)}, issue: true},
		"its issuer has gone":        {changes: []change{peer, after(3 * time.Hour)}, issue: true},
		"other roles":                {changes: []change{peer, roles("os:operator")}, issue: true},
		"another account":            {changes: []change{remade}, issue: true},
		"damaged":                    {changes: []change{damaged}, issue: true},
		"a new CA":                   {changes: []change{rotated}, issue: true},
		"one more CA":                {changes: []change{trusts}, issue: true},
		"a peer has a new CA":        {changes: []change{peer, rotated}},
		"a role too many":            {changes: []change{peer, roles("os:admin", "os:reader")}, refusal: `"os:admin"`},
		"no role":                    {changes: []change{roles()}, refusal: "no role"},
		"another namespace":          {changes: []change{moved}, refusal: "namespace default"},
		"turned off":                 {changes: []change{off}, refusal: "not enabled"},
		"turned off on a peer":       {changes: []change{peer, off}},
		"expired, and off on a peer": {changes: []change{peer, off, after(lifetime)}, refusal: "not enabled"},
	} {
		i, a, secret := fixture(t)
		for _, apply := range test.changes {
			apply(&i, &a, secret)
		}
		got := i.decide(a, secret)
		assert.Equal(t, test.issue, got.issue, name)
		assert.Equal(t, test.refusal != "", got.withdraw, name)
		assert.Contains(t, got.refusal, test.refusal, name)
		assert.Equal(t, !got.issue && !got.withdraw, got.due.After(i.now), name)
	}
}
