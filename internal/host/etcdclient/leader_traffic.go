package etcdclient

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strconv"
	"time"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
	"github.com/siderolabs/crypto/x509"
)

// trafficWindow is how long the leader's counter is observed: thirty heartbeats at
// etcd's usual interval.
const trafficWindow = 3 * time.Second

// LeaderReceivesFrom reports whether the leader, which runs on the given host, is getting
// messages from the member with an ID. Every live member sends some, in answer to
// heartbeats.
//
// etcd exposes this only in its metrics. The gauge etcd_network_active_peers is of no
// use: in 3.6 it can stay set for a member that is dead.
func LeaderReceivesFrom(ctx context.Context, ca *x509.PEMEncodedCertificateAndKey, host string, id uint64) (bool, error) {
	security, err := credentials(ca)
	if err != nil {
		return false, err
	}
	received := func() (bytes float64, err error) {
		err = get(ctx, security, "https://"+address(host)+"/metrics", requestTimeout, func(body io.Reader) (err error) {
			bytes, err = receivedByLeader(body, id)
			return err
		})
		return bytes, err
	}
	before, err := received()
	if err != nil {
		return false, err
	}
	select {
	case <-ctx.Done():
		return false, ctx.Err()
	case <-time.After(trafficWindow):
	}
	after, err := received()
	return err == nil && after != before, err
}

// receivedByLeader returns how many bytes the leader has received from a member. It
// fails for a follower's metrics, since followers send each other nothing.
func receivedByLeader(metrics io.Reader, from uint64) (float64, error) {
	parser := expfmt.NewTextParser(model.UTF8Validation)
	families, err := parser.TextToMetricFamilies(metrics)
	if err != nil {
		return 0, fmt.Errorf("parse etcd's metrics: %w", err)
	}
	if leads := families["etcd_server_is_leader"].GetMetric(); len(leads) != 1 || leads[0].GetGauge().GetValue() != 1 {
		return 0, errors.New("that member is not etcd's leader")
	}
	for _, metric := range families["etcd_network_peer_received_bytes_total"].GetMetric() {
		for _, label := range metric.GetLabel() {
			if label.GetName() == "From" && label.GetValue() == strconv.FormatUint(from, 16) {
				return metric.GetCounter().GetValue(), nil
			}
		}
	}
	return 0, nil
}
