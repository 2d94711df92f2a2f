package vip

import (
	"context"
	"errors"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
)

// etcdElection is an etcd key that names the owner and expires with its lease. Unlike in etcd's
// concurrency package, waiting nodes need no lease, and a restarted agent finds its own lease
// again.
type etcdElection struct {
	client    *clientv3.Client
	key, self string
	lease     clientv3.LeaseID
}

func (e *etcdElection) win(ctx context.Context, waiting func()) error {
	for {
		won, revision, err := e.try(ctx)
		if err != nil || won {
			return err
		}
		waiting()
		if err := e.awaitChange(ctx, revision); err != nil {
			return err
		}
	}
}

func (e *etcdElection) try(ctx context.Context) (won bool, revision int64, err error) {
	ctx, cancel := context.WithTimeout(ctx, leaseTime)
	defer cancel()
	current, err := e.client.Get(ctx, e.key)
	if err != nil {
		return false, 0, err
	}
	if len(current.Kvs) > 0 {
		e.lease = clientv3.LeaseID(current.Kvs[0].Lease)
		return string(current.Kvs[0].Value) == e.self, current.Header.Revision, nil
	}

	lease, err := e.client.Grant(ctx, int64(leaseTime/time.Second))
	if err != nil {
		return false, 0, err
	}
	e.lease = lease.ID
	result, err := e.client.Txn(ctx).If(clientv3.Compare(clientv3.CreateRevision(e.key), "=", 0)).
		Then(clientv3.OpPut(e.key, e.self, clientv3.WithLease(lease.ID))).Commit()
	if err != nil {
		return false, 0, err
	}
	return result.Succeeded, result.Header.Revision, nil
}

// awaitChange returns when the key changes, or when the watch breaks, since the key may then have
// changed.
func (e *etcdElection) awaitChange(ctx context.Context, revision int64) error {
	watching, cancel := context.WithCancel(ctx)
	defer cancel()
	<-e.client.Watch(watching, e.key, clientv3.WithRev(revision+1))
	return ctx.Err()
}

func (e *etcdElection) renew(ctx context.Context) (time.Duration, error) {
	renewed, err := e.client.KeepAliveOnce(ctx, e.lease)
	if errors.Is(err, rpctypes.ErrLeaseNotFound) {
		return 0, errLost
	}
	if err != nil {
		return 0, err
	}
	return time.Duration(renewed.TTL) * time.Second, nil
}

func (e *etcdElection) resign(ctx context.Context) error {
	_, err := e.client.Revoke(ctx, e.lease)
	return err
}
