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

// An inventory is a ConfigMap in kube-system. Earlier releases use the same names.
const (
	inventoryPrefix = "thole-manifests-"
	inventoryLabel  = "thole.dev/inventory"
	entriesKey      = "objects"
	heartbeatKey    = "thole.dev/heartbeat"
	expiredKey      = "thole.dev/silent-since"
	wantsLeaseKey   = "thole.dev/wants-lease"

	// keepExpired is how long an expired inventory is kept, in case its control plane returns.
	keepExpired = 30 * 24 * time.Hour
)

var inventorySelector = metav1.ListOptions{LabelSelector: inventoryLabel}

// inventoryStore reads and writes the inventories, and expires those of dead control planes.
//
// Whether a peer is alive matters only while its inventory disagrees with this node's, so
// only then are heartbeats sent. They are timed by the reader's clock, as clocks may differ.
type inventoryStore struct {
	configMaps  typedcorev1.ConfigMapInterface
	node        string
	peerTimeout time.Duration

	savedAt time.Time
	// disagreeing has the last heartbeat of each live peer that disagrees with this node.
	disagreeing map[string]heartbeat
}

// heartbeat is a version of a peer's inventory, and the time at which this node first saw it.
type heartbeat struct {
	resourceVersion string
	seenAt          time.Time
}

func (s *inventoryStore) heartbeatPeriod() time.Duration { return s.peerTimeout / 6 }

func (s *inventoryStore) list(ctx context.Context) (own inventory, peers []inventory, err error) {
	list, err := s.configMaps.List(ctx, inventorySelector)
	if err != nil {
		s.disagreeing = nil
		return own, nil, fmt.Errorf("read the inventories: %w", err)
	}
	own.node = s.node
	for _, stored := range list.Items {
		node, ok := strings.CutPrefix(stored.Name, inventoryPrefix)
		if !ok {
			continue
		}
		next := inventory{node: node, wantsLease: stored.Annotations[wantsLeaseKey] != "", resourceVersion: stored.ResourceVersion}
		// A damaged inventory counts as empty, so its owner prunes nothing.
		if json.Unmarshal([]byte(stored.Data[entriesKey]), &next.entries) != nil {
			next.entries = nil
		}
		next.expiredAt, _ = time.Parse(time.RFC3339, stored.Annotations[expiredKey])
		if node == s.node {
			own = next
		} else {
			peers = append(peers, next)
		}
	}
	return own, peers, nil
}

// save updates this node's inventory. It writes only if something differs, or if a
// heartbeat is due.
func (s *inventoryStore) save(ctx context.Context, own *inventory, entries []entry, wantsLease bool) error {
	heartbeatDue := own.expired() || len(s.disagreeing) > 0 && time.Since(s.savedAt) >= s.heartbeatPeriod()
	if !heartbeatDue && own.wantsLease == wantsLease && slices.Equal(own.entries, entries) {
		return nil
	}
	own.entries, own.wantsLease, own.expiredAt = entries, wantsLease, time.Time{}
	if err := s.write(ctx, own); err != nil {
		// The peers' heartbeats may fail for the same reason, so their timeouts start again.
		s.disagreeing = nil
		return fmt.Errorf("write ConfigMap kube-system/%s%s: %w", inventoryPrefix, own.node, err)
	}
	s.savedAt = time.Now()
	return nil
}

func (s *inventoryStore) write(ctx context.Context, next *inventory) error {
	text, err := json.Marshal(next.entries)
	if err != nil {
		return err
	}
	stored := &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{
			Name: inventoryPrefix + next.node, ResourceVersion: next.resourceVersion, Labels: map[string]string{inventoryLabel: "manifests"},
			Annotations: map[string]string{heartbeatKey: time.Now().UTC().Format(time.RFC3339Nano)},
		},
		Data: map[string]string{entriesKey: string(text)},
	}
	if next.wantsLease {
		stored.Annotations[wantsLeaseKey] = "true"
	}
	if next.expired() {
		stored.Annotations = map[string]string{expiredKey: next.expiredAt.UTC().Format(time.RFC3339)}
	}
	if next.resourceVersion == "" {
		stored, err = s.configMaps.Create(ctx, stored, metav1.CreateOptions{FieldManager: kube.FieldManager})
	} else {
		stored, err = s.configMaps.Update(ctx, stored, metav1.UpdateOptions{FieldManager: kube.FieldManager})
	}
	if err == nil {
		next.resourceVersion = stored.ResourceVersion
	}
	return err
}

// expirePeers marks the inventory of each disagreeing peer whose heartbeat is overdue. The
// mark counts from the next list, and the peer removes it if it comes back.
func (s *inventoryStore) expirePeers(ctx context.Context, own inventory, peers []inventory) error {
	before := s.disagreeing
	s.disagreeing = map[string]heartbeat{}
	for _, peer := range peers {
		var err error
		switch last := before[peer.node]; {
		case peer.expired():
			if time.Since(peer.expiredAt) > keepExpired {
				err = s.configMaps.Delete(ctx, inventoryPrefix+peer.node, *metav1.NewRVDeletionPrecondition(peer.resourceVersion))
			}
		case own.agrees(peer):
		case last.resourceVersion != peer.resourceVersion:
			s.disagreeing[peer.node] = heartbeat{resourceVersion: peer.resourceVersion, seenAt: time.Now()}
		default:
			s.disagreeing[peer.node] = last
			if time.Since(last.seenAt) >= s.peerTimeout {
				peer.expiredAt = time.Now()
				err = s.write(ctx, &peer)
			}
		}
		if err != nil && !apierrors.IsConflict(err) && !apierrors.IsNotFound(err) {
			return fmt.Errorf("expire the inventory of control plane %s: %w", peer.node, err)
		}
	}
	return nil
}
