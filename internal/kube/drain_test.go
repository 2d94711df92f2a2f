package kube

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
)

// budgetedCluster has the pods "a", which may be evicted, and "b", which may not.
func budgetedCluster(t *testing.T) kubernetes.Interface {
	var pods corev1.PodList
	for _, name := range []string{"a", "b"} {
		pods.Items = append(pods.Items, corev1.Pod{ObjectMeta: metav1.ObjectMeta{
			Namespace: "shop", Name: name, OwnerReferences: []metav1.OwnerReference{{Kind: "ReplicaSet", Controller: new(true)}},
		}})
	}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		switch r.URL.Path {
		case "/api/v1/pods":
			assert.NoError(t, json.NewEncoder(w).Encode(pods))
		case "/api/v1/namespaces/shop/pods/b/eviction":
			w.Header().Set("Retry-After", "7200")
			w.WriteHeader(http.StatusTooManyRequests)
			fmt.Fprint(w, `{"apiVersion": "v1", "kind": "Status", "status": "Failure", "code": 429,
				"details": {"causes": [{"reason": "DisruptionBudget", "message": "The disruption budget keep-b needs 1 healthy pods"}]}}`)
		}
	}))
	t.Cleanup(server.Close)
	client, err := kubernetes.NewForConfig(&rest.Config{Host: server.URL})
	require.NoError(t, err)
	return client
}

func TestADrainNamesWhatBlocksItAtTheFirstRefusal(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	var reports []string
	err := EvictAll(ctx, budgetedCluster(t), "node", time.Date(2200, 1, 2, 3, 4, 5, 0, time.UTC), func(text string) {
		if reports = append(reports, text); strings.Contains(text, "shop/b") {
			cancel()
		}
	})

	const until = "the drain, until 2200-01-02T03:04:05Z at the latest: "
	const blocked = "pod shop/b is blocked by a PodDisruptionBudget (The disruption budget keep-b needs 1 healthy pods); pod shop/a is stopping"
	assert.Equal(t, []string{until + "the list of this node's pods", until + "pod shop/a is stopping", until + blocked}, reports)
	assert.ErrorContains(t, err, blocked)
}

func TestABlockedPodIsNamedAmongMany(t *testing.T) {
	left := remaining{"z/last": "is blocked"}
	for i := range 20 {
		left[fmt.Sprint("a/", i)] = ""
	}
	assert.Regexp(t, `^pod z/last is blocked; .*; and 16 more$`, left.String())
}
