package manifests

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/tholepin/thole/internal/kube"
)

// An inventory is a ConfigMap in kube-system.
const (
	inventoryPrefix = "thole-manifests-"
	inventoryLabel  = "thole.dev/inventory"
	entriesKey      = "objects"
	heartbeatKey    = "thole.dev/heartbeat"
	silentKey       = "thole.dev/silent-since"

	// forgetAfter is how long a silent control plane's inventory awaits its return.
	forgetAfter = 30 * 24 * time.Hour
)

var inventories = metav1.ListOptions{LabelSelector: inventoryLabel}

// roster keeps the inventories, and finds out which of their owners are alive.
//
// That matters only while they disagree, so only then do they send heartbeats.
// Silence is measured by the listener's clock alone.
type roster struct {
	configMaps typedcorev1.ConfigMapInterface
	node       string
	silence    time.Duration

	saved time.Time
	// heard has the control planes that disagree with this one.
	heard map[string]sign
}

// sign is the last change that was seen in an inventory.
type sign struct {
	version string
	at      time.Time
}

func (r *roster) heartbeat() time.Duration { return r.silence / 6 }

func (r *roster) read(ctx context.Context) (own inventory, peers []inventory, err error) {
	list, err := r.configMaps.List(ctx, inventories)
	if err != nil {
		r.heard = nil
		return own, nil, fmt.Errorf("read the inventories: %w", err)
	}
	own.node = r.node
	for _, stored := range list.Items {
		node, ok := strings.CutPrefix(stored.Name, inventoryPrefix)
		if !ok {
			continue
		}
		next := inventory{node: node, version: stored.ResourceVersion}
		// One that is damaged lists nothing, and so prunes nothing.
		if json.Unmarshal([]byte(stored.Data[entriesKey]), &next.entries) != nil {
			next.entries = nil
		}
		next.silentSince, _ = time.Parse(time.RFC3339, stored.Annotations[silentKey])
		if node == r.node {
			own = next
		} else {
			peers = append(peers, next)
		}
	}
	return own, peers, nil
}

// save gives this node's inventory new entries. It writes only if they differ,
// or if others need a sign of life.
func (r *roster) save(ctx context.Context, own *inventory, entries []entry) error {
	awaited := !own.silentSince.IsZero() || len(r.heard) > 0 && time.Since(r.saved) >= r.heartbeat()
	if !awaited && slices.Equal(own.entries, entries) {
		return nil
	}
	own.entries, own.silentSince = entries, time.Time{}
	if err := r.write(ctx, own); err != nil {
		// A node that cannot show that it lives may not take others for dead.
		r.heard = nil
		return fmt.Errorf("write ConfigMap kube-system/%s%s: %w", inventoryPrefix, own.node, err)
	}
	r.saved = time.Now()
	return nil
}

func (r *roster) write(ctx context.Context, next *inventory) error {
	text, err := json.Marshal(next.entries)
	if err != nil {
		return err
	}
	stored := &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{
			Name: inventoryPrefix + next.node, ResourceVersion: next.version, Labels: map[string]string{inventoryLabel: "manifests"},
			Annotations: map[string]string{heartbeatKey: time.Now().UTC().Format(time.RFC3339Nano)},
		},
		Data: map[string]string{entriesKey: string(text)},
	}
	if !next.silentSince.IsZero() {
		stored.Annotations = map[string]string{silentKey: next.silentSince.UTC().Format(time.RFC3339)}
	}
	if next.version == "" {
		stored, err = r.configMaps.Create(ctx, stored, metav1.CreateOptions{FieldManager: kube.FieldManager})
	} else {
		stored, err = r.configMaps.Update(ctx, stored, metav1.UpdateOptions{FieldManager: kube.FieldManager})
	}
	if err == nil {
		next.version = stored.ResourceVersion
	}
	return err
}

// listen marks the inventories of those that disagree and have fallen silent.
// The mark counts from the next read, and its owner removes it if it comes back.
func (r *roster) listen(ctx context.Context, own inventory, peers []inventory) error {
	before := r.heard
	r.heard = map[string]sign{}
	for _, peer := range peers {
		var err error
		switch last := before[peer.node]; {
		case !peer.silentSince.IsZero():
			if time.Since(peer.silentSince) > forgetAfter {
				err = r.configMaps.Delete(ctx, inventoryPrefix+peer.node, *metav1.NewRVDeletionPrecondition(peer.version))
			}
		case own.agrees(peer):
		case last.version != peer.version:
			r.heard[peer.node] = sign{version: peer.version, at: time.Now()}
		default:
			r.heard[peer.node] = last
			if time.Since(last.at) >= r.silence {
				peer.silentSince = time.Now()
				err = r.write(ctx, &peer)
			}
		}
		if err != nil && !apierrors.IsConflict(err) && !apierrors.IsNotFound(err) {
			return fmt.Errorf("give up on control plane %s: %w", peer.node, err)
		}
	}
	return nil
}
