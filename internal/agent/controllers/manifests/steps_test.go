package manifests

import (
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/tholepin/thole/internal/resources"
)

func TestOrderOfSteps(t *testing.T) {
	builtin := wantedObject("10", "v1", "Secret", "builtin")
	builtin.Builtin = true
	set := resources.ManifestSet{Objects: []resources.WantedObject{
		wantedObject("05", "example.org/v1", "Namespace", "cni"), builtin, wantedObject("99", "v1", "ConfigMap", "extra"),
		wantedObject("99", "apiextensions.k8s.io/v1", "CustomResourceDefinition", "crd"), wantedObject("99", "v1", "Namespace", "namespace"),
	}}
	var names []string
	for _, next := range orderedSteps(set, entriesFor([]entry{{ref: ref{Name: "older"}}, {ref: ref{Name: "newer"}}}, set)) {
		names = append(names, next.Name)
	}
	assert.Equal(t, []string{"builtin", "namespace", "crd", "cni", "extra", "newer", "older"}, names)
}

func TestOnlyDataAndRightsAreWrittenAtTheSameTime(t *testing.T) {
	token := wantedObject("99", "v1", "Secret", "token")
	token.Object["type"] = "kubernetes.io/service-account-token"
	set := resources.ManifestSet{Objects: []resources.WantedObject{
		wantedObject("99", "v1", "Namespace", "namespace"),
		wantedObject("99", "v1", "ServiceAccount", "account"), wantedObject("99", "rbac.authorization.k8s.io/v1", "Role", "slow role"),
		token,
		wantedObject("99", "v1", "LimitRange", "hanging limits"),
		wantedObject("99", "v1", "Pod", "pod"),
		wantedObject("99", "v1", "ConfigMap", "settings"), wantedObject("99", "v1", "Secret", "password"),
		wantedObject("99", "example.org/v1", "Role", "custom"),
	}}
	const tick = time.Millisecond
	takes := map[string]time.Duration{"slow role": 9 * tick, "hanging limits": time.Hour}

	synctest.Test(t, func(t *testing.T) {
		var mu sync.Mutex
		start, began := time.Now(), map[string]time.Duration{}
		outcomes := new(syncer).runSteps(orderedSteps(set, nil), func(next step) outcome {
			mu.Lock()
			began[next.Name] = time.Since(start)
			mu.Unlock()
			<-time.After(tick + takes[next.Name])
			return outcome{subject: next.entry}
		})
		assert.Len(t, outcomes, len(set.Objects))
		assert.Equal(t, map[string]time.Duration{
			"namespace": 0, "account": tick, "slow role": tick, "token": 11 * tick, "hanging limits": 12 * tick,
			"pod": 12*tick + slowStep, "settings": 13*tick + slowStep, "password": 13*tick + slowStep, "custom": 14*tick + slowStep,
		}, began)
	})
}
