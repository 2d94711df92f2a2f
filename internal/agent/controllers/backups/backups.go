// Package backups copies a control plane's snapshots of etcd to S3-compatible storage.
//
// The storage is named in a Secret, so one change reaches every control plane. Only the newest
// snapshot is uploaded, and is retried until it is there or a newer one has been taken. Any failure
// is a Diagnostic, because nobody looks at a backup until it is needed.
package backups

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/siderolabs/talos/pkg/machinery/resources/runtime"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/tholepin/thole/internal/agent/reconcile"
	"github.com/tholepin/thole/internal/backup"
	"github.com/tholepin/thole/internal/host/download"
	"github.com/tholepin/thole/internal/kube"
	"github.com/tholepin/thole/internal/render"
	"github.com/tholepin/thole/internal/resources"
)

const (
	secretPath    = metav1.NamespaceSystem + "/" + backup.SecretName
	uploadTimeout = time.Hour
)

// setting is what the Secret says, or why it cannot be used.
type setting struct {
	target  backup.Target
	problem string
}

// Controller does nothing unless the cluster has the Secret.
func Controller() reconcile.Controller {
	secrets := kube.NewCache(func(secret *corev1.Secret) setting {
		target, err := backup.FromSecret(secret)
		if err != nil {
			return setting{problem: fmt.Sprintf("the Secret %s cannot be used: %v", secretPath, err)}
		}
		return setting{target: target}
	})
	changes := secrets.Subscribe(func(s setting) any { return s })
	return reconcile.Controller{
		Name:    "etcd-backups",
		Inputs:  resources.NodeAnd(resources.KubeAccess, resources.APIServerStatus, resources.EtcdSnapshots, resources.Waits),
		Outputs: []resources.Ref{resources.Backup, resources.Diagnostics},
		Reconcile: func(_ context.Context, p *reconcile.Pass) error {
			node := resources.ControlPlane(p)
			if node == nil {
				secrets.Clear()
				return nil
			}
			// While the API server is away, the last Secret that was seen still holds.
			changes.Take(p.Wake)
			if access := resources.ReadyKubeAccess(p); access != nil {
				watching, err := reconcile.Watch(p, "secret", *access, func(client kubernetes.Interface) kube.Source[*corev1.SecretList] {
					return client.CoreV1().Secrets(metav1.NamespaceSystem)
				}, kube.Named(backup.SecretName), secrets)
				p.Unfinished(reconcile.Until(watching, err, "the Secret "+secretPath))
			}
			if current, exists := secrets.Get(secretPath); exists {
				if problem := cmp.Or(upload(p, node, current), snapshotFailure(p)); problem != "" {
					resources.Diagnostics.ID("etcd-backup").Put(p, runtime.DiagnosticSpec{Message: "etcd is not being backed up: " + problem, Details: []string{
						"Check the node's disk, the storage, and its URL and keys in the Secret " + secretPath + ". The node keeps trying.",
					}})
				}
			}
			return nil
		},
	}
}

// snapshotFailure returns why no new snapshot can be taken, or "".
func snapshotFailure(r resources.Reader) string {
	for _, wait := range resources.Waits.List(r) {
		if wait.Spec.Failing && strings.HasSuffix(wait.ID, resources.EtcdSnapshotsSuffix) {
			return wait.Spec.Reason
		}
	}
	return ""
}

// upload keeps a task running until the newest snapshot is stored, and returns what is in its way.
func upload(p *reconcile.Pass, node *render.Node, current setting) (problem string) {
	// They are listed by their IDs, which begin with their times. One from the future was taken with a wrong clock.
	local := slices.DeleteFunc(resources.EtcdSnapshots.List(p), func(s resources.Item[resources.Snapshot]) bool {
		return s.Spec.Earlier || s.Spec.Taken.After(time.Now())
	})
	if current.problem != "" || len(local) == 0 {
		return current.problem
	}
	newest := local[len(local)-1].Spec
	snapshot := backup.Snapshot{Taken: newest.Taken, Node: node.Name()}
	env, roots := node.Env, node.TrustedRoots
	done, err := p.Go(reconcile.Task{
		Name: "upload", Key: []any{current.target, snapshot.Name(), env, roots}, Retry: reconcile.Backoff{First: time.Second, Longest: time.Minute},
		Work: func(ctx context.Context, _ func()) error {
			ctx, cancel := context.WithTimeout(ctx, uploadTimeout)
			defer cancel()
			transport := download.Transport(env, roots)
			defer transport.CloseIdleConnections()
			bucket, err := backup.Open(current.target, transport)
			if err != nil {
				return err
			}
			return bucket.Store(ctx, snapshot, newest.Path)
		},
	})
	resources.Backup.Put(p, resources.BackupStatus{URL: current.target.URL, Snapshot: snapshot.Name(), Stored: done})
	if err != nil {
		return err.Error()
	}
	return ""
}
