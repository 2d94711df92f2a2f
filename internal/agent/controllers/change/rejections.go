package change

import (
	"context"
	"time"

	"github.com/google/uuid"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"

	"github.com/tholepin/thole/internal/agent/rollout"
)

const (
	rejectionPrefix = "/thole/rejected/"
	// rejectionLease covers a change that an operator takes from node to node by hand.
	rejectionLease = 24 * time.Hour
)

// sharedRejection is a key in etcd that tells the other control planes not to run a change.
//
// It is written as soon as a rollback begins, and withdrawn if the change proves not to be the
// cause. Otherwise a scheduler that places no pod would hand over to the next one with the same
// config, and each would fail a whole trial before any rollback could show a recovery.
type sharedRejection struct {
	member
	Fault rollout.Fault `json:"fault"`
	// Token tells this rejection from that of an earlier attempt at the same change.
	Token string `json:"token"`
}

// othersRejection returns another control plane's rejection of a change, or nil if there is none
// or etcd does not answer.
func (r *runner) othersRejection(ctx context.Context, change rollout.Change) (shared *sharedRejection) {
	r.withPeers(ctx, "read the other control planes' rejections", func(ctx context.Context, client *clientv3.Client) (err error) {
		shared, _, err = read[sharedRejection](ctx, client, rejectionPrefix+change.Digest())
		return err
	})
	if self, _ := identify(r.view); shared != nil && shared.ID == self.ID {
		return nil
	}
	return shared
}

// shareRejection returns the token of the change's rejection. If another control plane has shared
// one, that stays, so that one more apply overrules it on every node.
func (r *runner) shareRejection(ctx context.Context, change rollout.Change, fault rollout.Fault) (token string) {
	r.withPeers(ctx, "tell the other control planes of a rollback", func(ctx context.Context, client *clientv3.Client) error {
		key, own := rejectionPrefix+change.Digest(), sharedRejection{Fault: fault, Token: uuid.NewString()}
		own.member, _ = identify(r.view)
		put, err := leasedPut(ctx, client, key, own, rejectionLease)
		if err != nil {
			return err
		}
		if _, err := client.Txn(ctx).If(clientv3.Compare(clientv3.ModRevision(key), "=", 0)).Then(put).Commit(); err != nil {
			return err
		}
		shared, _, err := read[sharedRejection](ctx, client, key)
		if shared != nil {
			token = shared.Token
		}
		return err
	})
	return token
}

// withdrawRejection is for a change that is tried again, or that was not the cause of a fault.
func (r *runner) withdrawRejection(ctx context.Context, change rollout.Change) {
	r.withPeers(ctx, "withdraw the rejection of a change", func(ctx context.Context, client *clientv3.Client) error {
		_, err := client.Delete(ctx, rejectionPrefix+change.Digest())
		return err
	})
}

// withPeers runs a job on etcd, unless the node is a worker or the only control plane. A failure is
// only logged: a change must be possible, and so must its rollback, while etcd is down.
func (r *runner) withPeers(ctx context.Context, action string, job func(context.Context, *clientv3.Client) error) {
	if _, peers := identify(r.view); len(peers) == 0 {
		return
	}
	if err := withEtcd(ctx, r.view, job); err != nil && ctx.Err() == nil {
		r.log.Warn(action, zap.Error(err))
	}
}
