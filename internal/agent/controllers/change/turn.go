package change

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"strings"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/tholepin/thole/internal/agent/reconcile"
	"github.com/tholepin/thole/internal/host/etcdclient"
	"github.com/tholepin/thole/internal/render"
	"github.com/tholepin/thole/internal/resources"
)

const (
	turnKey = "/thole/turn"
	// turnLease is how long the turn outlasts a holder that has died. It covers a restart of the holder's agent.
	turnLease, turnRenewal = 90 * time.Second, 15 * time.Second
	turnPoll               = 500 * time.Millisecond
	// electionTime is how long etcd may fail before the cluster counts as having no quorum.
	electionTime = 10 * time.Second
	etcdTimeout  = 3 * time.Second
)

// turn is the right to change a control plane, which one at a time has. It is a key in etcd,
// and so works while the API servers do not. Without a quorum there is no turn, and every
// node goes ahead, so that a config can mend the cluster.
type turn struct {
	// view is set while the turn is held, and stop ends its renewal.
	view resources.Reader
	stop func()
}

// member identifies a control plane. Its name can change during its turn.
type member struct {
	ID   string `json:"id"`
	Node string `json:"node"`
}

// take returns once this node has the turn, or etcd has no quorum. It calls waiting while another has it.
func (t *turn) take(ctx context.Context, view resources.Reader, waiting func(holder string)) error {
	for limit, answered := electionTime, time.Now(); needsTurn(view) && time.Since(answered) < limit; {
		switch holder, err := acquire(ctx, view); {
		case ctx.Err() != nil:
			return ctx.Err()
		case err == nil && holder == nil:
			t.keep(ctx, view)
			return nil
		case err == nil:
			// The holder's change may cost the quorum until it is rolled back.
			limit, answered = turnLease, time.Now()
			waiting(holder.Node)
		}
		if err := reconcile.Pause(ctx, turnPoll); err != nil {
			return err
		}
	}
	t.keep(ctx, view)
	return nil
}

// keep renews the turn, or takes it once it is free, until release or stopRenewing is called.
func (t *turn) keep(ctx context.Context, view resources.Reader) {
	if t.stop != nil || !needsTurn(view) {
		return
	}
	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	ended := make(chan struct{})
	t.view, t.stop = view, func() {
		cancel()
		<-ended
	}
	go func() {
		defer close(ended)
		for reconcile.Pause(ctx, turnRenewal) == nil {
			_, _ = acquire(ctx, view) // The next renewal tries again, and the lease outlasts several.
		}
	}()
}

// release gives the turn up. If etcd does not hear of it, the lease runs out.
func (t *turn) release(ctx context.Context) {
	if t.stop == nil {
		return
	}
	view := t.view
	t.stopRenewing()
	self, _ := identify(view)
	_ = withEtcd(context.WithoutCancel(ctx), view, func(ctx context.Context, client *clientv3.Client) error {
		holder, revision, err := read[member](ctx, client, turnKey)
		if holder != nil && holder.ID == self.ID {
			_, err = client.Txn(ctx).If(clientv3.Compare(clientv3.ModRevision(turnKey), "=", revision)).Then(clientv3.OpDelete(turnKey)).Commit()
		}
		return err
	})
}

// stopRenewing leaves the turn with this node until its lease runs out, or keep is called again.
func (t *turn) stopRenewing() {
	if t.stop != nil {
		t.stop()
	}
	t.view, t.stop = nil, nil
}

// needsTurn reports whether this node may be one of several control planes. An agent that has
// just started has not read its etcd membership yet, and must assume that it is.
func needsTurn(view resources.Reader) bool {
	membership := resources.EtcdMembership.Get(view)
	return resources.ControlPlane(view) != nil && (membership == nil || len(membership.Peers) > 0)
}

// acquire takes or renews the turn. It returns the holder if that is another node.
func acquire(ctx context.Context, view resources.Reader) (other *member, err error) {
	self, _ := identify(view)
	if self == (member{}) {
		return nil, errors.New("this node's etcd membership is not known yet")
	}
	err = withEtcd(ctx, view, func(ctx context.Context, client *clientv3.Client) error {
		for {
			holder, revision, err := read[member](ctx, client, turnKey)
			if err != nil || holder != nil && holder.ID != self.ID {
				other = holder
				return err
			}
			put, err := leasedPut(ctx, client, turnKey, self, turnLease)
			if err != nil {
				return err
			}
			result, err := client.Txn(ctx).If(clientv3.Compare(clientv3.ModRevision(turnKey), "=", revision)).Then(put).Commit()
			if err != nil || result.Succeeded {
				return err
			}
		}
	})
	return other, err
}

// read returns nil and revision zero for a key that does not exist.
func read[T any](ctx context.Context, client *clientv3.Client, key string) (*T, int64, error) {
	found, err := client.Get(ctx, key)
	if err != nil || len(found.Kvs) == 0 {
		return nil, 0, err
	}
	value := new(T)
	return value, found.Kvs[0].ModRevision, json.Unmarshal(found.Kvs[0].Value, value)
}

func leasedPut[T any](ctx context.Context, client *clientv3.Client, key string, value T, lifetime time.Duration) (clientv3.Op, error) {
	text, _ := json.Marshal(value) // The values are structs of strings.
	lease, err := client.Grant(ctx, int64(lifetime.Seconds()))
	if err != nil {
		return clientv3.Op{}, err
	}
	return clientv3.OpPut(key, string(text), clientv3.WithLease(lease.ID)), nil
}

// identify returns this control plane, and the hosts of the other members of etcd.
func identify(view resources.Reader) (self member, peers []string) {
	node, membership := resources.ControlPlane(view), resources.EtcdMembership.Get(view)
	if node == nil || membership == nil {
		return member{}, nil
	}
	return member{ID: membership.ID, Node: node.Name()}, membership.Peers
}

// withEtcd runs a job on the first member that completes it, as the local one may be restarting.
func withEtcd(ctx context.Context, view resources.Reader, job func(context.Context, *clientv3.Client) error) error {
	node := resources.ControlPlane(view)
	if node == nil {
		return errors.New("this node is not a control plane")
	}
	_, peers := identify(view)
	var err error
	for _, host := range append([]string{etcdclient.Local}, peers...) {
		limited, cancel := context.WithTimeout(ctx, etcdTimeout)
		err = etcdclient.With(limited, node.ControlPlane.Etcd.CA, host, job)
		if cancel(); err == nil {
			break
		}
	}
	return err
}

// restartKeepsQuorum returns an error while etcd has a quorum only thanks to the local
// member, because another is down. With all members up there is nothing to wait for, even
// in a cluster of one or two.
func restartKeepsQuorum(ctx context.Context, node render.Node) error {
	voters, down, err := pollMembers(ctx, node)
	if answering := voters - len(down); err == nil && len(down) > 0 && answering == voters/2+1 {
		return fmt.Errorf("etcd would lose its quorum while this member restarts, as there is no answer from %s; "+
			"bring that back, or remove it with 'talosctl etcd remove-member'", strings.Join(down, ", "))
	}
	return nil
}

// pollMembers returns the number of voting members, and the names of those that do not answer.
// It fails if the local member does not.
func pollMembers(ctx context.Context, node render.Node) (voters int, down []string, err error) {
	ca := node.ControlPlane.Etcd.CA
	ctx, cancel := context.WithTimeout(ctx, 2*etcdTimeout)
	defer cancel()
	members, err := etcdclient.Members(ctx, ca, etcdclient.Local)
	for _, other := range members {
		if other.IsLearner {
			continue
		}
		var hosts []string
		for _, address := range other.ClientURLs {
			if parsed, err := url.Parse(address); err == nil {
				hosts = append(hosts, parsed.Hostname())
			}
		}
		if voters++; len(etcdclient.Serving(ctx, ca, hosts)) == 0 {
			down = append(down, other.Name)
		}
	}
	return voters, down, err
}
