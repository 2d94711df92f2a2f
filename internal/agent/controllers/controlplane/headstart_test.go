package controlplane

import (
	"context"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/siderolabs/talos/pkg/machinery/resources/k8s"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tholepin/thole/internal/agent/reconcile"
	"github.com/tholepin/thole/internal/agent/reconcile/reconciletest"
	"github.com/tholepin/thole/internal/resources"
)

// startEarly runs a controller that waits for as long as its head start lasts.
func startEarly(t *testing.T, kubeconfig string, limit time.Duration) *reconciletest.Env {
	env, early := reconciletest.New(t), headStart{}
	resources.APIServerStatus.Put(env, resources.APIServerHealth{Answers: true})
	env.Start(reconcile.Controller{
		Name: "early", Inputs: []resources.Ref{resources.APIServerStatus}, Outputs: []resources.Ref{resources.PodDecided(k8s.SchedulerID)},
		Reconcile: func(_ context.Context, p *reconcile.Pass) error {
			if early.stillBlocked(p, !resources.APIServerStatus.Get(p).HasServed) || early.begin(p, kubeconfig, limit) {
				return reconcile.Waiting("the file lease")
			}
			resources.PodDecided(k8s.SchedulerID).Put(p, resources.Milestone{})
			return nil
		},
	})
	return env
}

func TestHeadStart(t *testing.T) {
	newKubeconfig := func(t *testing.T) string {
		path := filepath.Join(t.TempDir(), "kubeconfig")
		require.NoError(t, os.WriteFile(path, nil, 0o400))
		return path
	}
	open := func(path string) error {
		file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
		if err != nil {
			return err
		}
		return file.Close()
	}
	awaitEnd := func(env *reconciletest.Env) {
		env.Eventually(func(t *assert.CollectT) { assert.NotNil(t, resources.PodDecided(k8s.SchedulerID).Get(env)) })
	}

	t.Run("lasts until the server is ready", func(t *testing.T) {
		kubeconfig := newKubeconfig(t)
		env := startEarly(t, kubeconfig, time.Hour)
		env.Eventually(func(t *assert.CollectT) { assert.Equal(t, "waiting for the file lease", env.Wait("early").Reason) })
		require.ErrorIs(t, open(kubeconfig), syscall.EWOULDBLOCK)

		resources.APIServerStatus.Put(env, resources.APIServerHealth{Ready: true, HasServed: true})
		awaitEnd(env)
		assert.NoError(t, open(kubeconfig))
	})
	t.Run("runs out, and is not tried again", func(t *testing.T) {
		kubeconfig := newKubeconfig(t)
		awaitEnd(startEarly(t, kubeconfig, 10*time.Millisecond))
		assert.NoError(t, open(kubeconfig))
	})
	t.Run("is skipped without error if the lease cannot be taken", func(t *testing.T) {
		env := startEarly(t, filepath.Join(t.TempDir(), "missing"), time.Hour)
		awaitEnd(env)
		assert.Zero(t, env.Wait("early"))
	})
}
