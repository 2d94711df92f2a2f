//go:build e2e

package ha

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/siderolabs/talos/pkg/machinery/api/machine"
	"github.com/siderolabs/talos/pkg/machinery/client"
	talosetcd "github.com/siderolabs/talos/pkg/machinery/resources/etcd"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/tholepin/thole/internal/host/etcddata"
	"github.com/tholepin/thole/test/e2e/harness"
)

// TestMembers takes one etcd cluster through its whole life. Each step starts
// from the members that the last one left.
func TestMembers(t *testing.T) {
	l := newLab(t, 9)
	ip := l.IPs
	a, b, c, d, e := "a@"+ip[0], "b@"+ip[1], "c@"+ip[2], "d@"+ip[3], "e@"+ip[4]
	newB, newC, h := "b@"+ip[5], "c@"+ip[6], "h@"+ip[7]
	step := func(name string, test func(*testing.T)) {
		if !t.Run(name, test) {
			t.FailNow()
		}
	}

	step("bootstrap survives a crash at each step", func(t *testing.T) {
		l.configure(t, ip[0], "a")
		stop := l.requestWithCrashes(t, ip[0], "bootstrap")
		l.expectMembers(t, a)
		assert.GreaterOrEqual(t, stop(), 2)
		assert.Contains(t, l.ctl(ip[0], "bootstrap").Fail(t), "AlreadyExists")
		assert.Contains(t, l.ctl(ip[0], "etcd", "leave").Fail(t), "only voting member")
		assert.Contains(t, l.ctl(ip[0], "etcd", "forfeit-leadership").Fail(t), "only voting member")
	})

	step("four join at once, and survive a crash at each step", func(t *testing.T) {
		// The last host finds what a crash between etcd's answer and the record leaves.
		l.etcd(t, ip[0], func(ctx context.Context, client *clientv3.Client) error {
			_, err := client.MemberAddAsLearner(ctx, []string{"https://" + ip[4] + ":2380"})
			return err
		})
		learner := members(t, l.Cluster, ip[0])["learner"]
		stop := l.crashAtEachStep(t, ip[1])
		for i, name := range []string{"b", "c", "d", "e"} {
			l.configure(t, ip[i+1], name)
		}
		l.expectMembers(t, a, b, c, d, e)
		assert.GreaterOrEqual(t, stop(), 2)
		assert.Equal(t, learner, members(t, l.Cluster, ip[0])[e])
	})

	step("a namesake evicts no one, and cannot bootstrap", func(t *testing.T) {
		before := members(t, l.Cluster, ip[0])
		// Only the cluster can tell the new node that the member is alive.
		endIsolation := l.isolate(t, ip[1], ip[5])
		l.configure(t, ip[5], "b")
		diagnostic := l.expectDiagnostic(t, ip[5], "has this node's name")
		endIsolation()
		assert.NotContains(t, diagnostic, "may be alive")
		assert.Contains(t, l.ctl(ip[5], "bootstrap").Fail(t), "etcd runs on "+ip[0])
		assert.Equal(t, before, members(t, l.Cluster, ip[0]))

		l.runRemedy(t, diagnostic)
		l.expectMembers(t, a, newB, c, d, e)
		l.expectDiagnostic(t, ip[1], "has been removed from etcd")
		l.expectSetAside(t, ip[1])
		l.CutPower(t, ip[1])
	})

	step("Cluster API scales down", func(t *testing.T) {
		l.scaleDown(t, ip[4], ip[0])
		l.expectMembers(t, a, newB, c, d)
		l.expectSetAside(t, ip[4])
	})

	step("a node that has left becomes a worker, and then joins again", func(t *testing.T) {
		l.apply(t, ip[4], "e", "worker.yaml")
		harness.Eventually(t, func(t *assert.CollectT) {
			assert.Empty(t, l.ctl(ip[4], "get", "etcdmemberships", "-o", "yaml").Run(t))
		})
		l.apply(t, ip[4], "e", "controlplane.yaml")
		l.expectMembers(t, a, newB, c, d, e)
		assert.NotContains(t, l.ctl(ip[4], "get", "diagnostics").Run(t), "etcd-")
		l.ctl(ip[4], "etcd", "leave").Run(t)
		l.expectMembers(t, a, newB, c, d)
	})

	step("leave survives a crash at each step", func(t *testing.T) {
		stop := l.requestWithCrashes(t, ip[3], "etcd", "leave")
		l.expectSetAside(t, ip[3])
		assert.GreaterOrEqual(t, stop(), 2)
		l.expectMembers(t, a, newB, c)
		harness.Eventually(t, func(t *assert.CollectT) { l.ctl(ip[3], "etcd", "leave").Run(t) })
		l.CutPower(t, ip[3], ip[4])
	})

	step("what would cost the quorum is refused", func(t *testing.T) {
		ids := members(t, l.Cluster, ip[0])
		l.CutPower(t, ip[2])
		harness.Eventually(t, func(t *assert.CollectT) {
			assert.Contains(t, l.ctl(ip[0], "etcd", "leave").Fail(t), "no answer from c ("+ip[2]+")")
		})
		assert.Contains(t, l.ctl(ip[0], "etcd", "remove-member", ids[newB]).Fail(t), "would lose its quorum")
		assert.Contains(t, l.ctl(ip[0], "etcd", "remove-member", "1234").Fail(t), "NotFound")
		assert.Equal(t, ids, members(t, l.Cluster, ip[0]))
	})

	step("a dead node is replaced under its name", func(t *testing.T) {
		l.configure(t, ip[6], "c")
		l.expectMembers(t, a, newB, newC)
	})

	step("a dead node is replaced under a new name", func(t *testing.T) {
		l.CutPower(t, ip[6])
		l.configure(t, ip[7], "h")
		l.runRemedy(t, l.expectDiagnostic(t, ip[7], "c ("+ip[6]+") does not answer"))
		l.expectMembers(t, a, newB, h)
		assert.NotContains(t, l.ctl(ip[7], "get", "diagnostics").Run(t), "etcd-join")
	})

	step("the endpoint's node loses its data, and joins again", func(t *testing.T) {
		before := members(t, l.Cluster, ip[0])[a]
		harness.Eventually(t, func(t *assert.CollectT) {
			assert.Contains(t, l.ctl(ip[0], "get", "etcdmemberships", "-o", "yaml").Run(t), ip[7])
		})
		l.OnNode(ip[0], "mv", "/var/lib/etcd/member", "/var/lib/lost").Run(t)
		l.CutPower(t, ip[0])
		l.RestorePower(t, ip[0])
		l.expectMembers(t, a, newB, h)
		assert.NotEqual(t, before, members(t, l.Cluster, ip[0])[a])
	})

	step("a member that joined loses its record", func(t *testing.T) {
		l.loseRecord(t, ip[7])
		l.expectMembers(t, a, newB, h)
	})

	t.Run("status, defrag and alarms", func(t *testing.T) { l.maintain(t, ip[0], members(t, l.Cluster, ip[0])[a]) })
	t.Run("snapshots are saved unasked", func(t *testing.T) { l.saveUnasked(t, ip[0]) })
	t.Run("the last of three recovers, and a new node joins it", func(t *testing.T) { l.recoverInPlace(t, a, "i@"+ip[8], ip[5], ip[7]) })
}

func (l *lab) expectSetAside(t *testing.T, ip string) {
	harness.Eventually(t, func(t *assert.CollectT) {
		assert.NoDirExists(t, l.ProcPath(ip, "root/var/lib/etcd/member"))
		require.FileExists(t, l.ProcPath(ip, "root/var/lib/etcd/member.discarded/snap/db"))
		assert.Regexp(t, `STATE\s+Finished`, l.ctl(ip, "service", "etcd").Run(t))
	})
}

// scaleDown makes the calls of Cluster API's control-plane provider for Talos, in its order.
func (l *lab) scaleDown(t *testing.T, victim, survivor string) {
	leaving, staying, ctx := l.talos(t, victim), l.talos(t, survivor), t.Context()
	service := func() *machine.ServiceInfo {
		services, err := leaving.ServiceInfo(ctx, "etcd")
		require.NoError(t, err)
		require.Len(t, services, 1)
		return services[0].Service
	}
	before, err := leaving.EtcdStatus(ctx)
	require.NoError(t, err)
	id := before.Messages[0].MemberStatus.MemberId

	// The leader is the harder one to take out.
	harness.Eventually(t, func(t *assert.CollectT) {
		for member := range members(t, l.Cluster, survivor) {
			_, host, _ := strings.Cut(member, "@")
			l.etcd(t, host, func(ctx context.Context, client *clientv3.Client) error {
				_, _ = client.MoveLeader(ctx, id) // Only the leader can.
				return nil
			})
		}
		status, err := leaving.EtcdStatus(ctx)
		require.NoError(t, err)
		assert.Equal(t, id, status.Messages[0].MemberStatus.Leader)
	})

	// The replay is over once it has told of the service's health.
	watching, stop := context.WithTimeout(ctx, harness.Patience)
	defer stop()
	events := make(chan client.EventResult)
	require.NoError(t, leaving.EventsWatchV2(watching, events, client.WithTailEvents(-1)))
	for healthy := false; !healthy; {
		select {
		case result := <-events:
			require.NoError(t, result.Error)
			event, ok := result.Event.Payload.(*machine.ServiceStateEvent)
			healthy = ok && event.Service == "etcd" && event.GetHealth().GetHealthy()
		case <-watching.Done():
			require.FailNow(t, "the events never told of a healthy etcd")
		}
	}
	require.Equal(t, "Running", service().State)

	started := time.Now()
	forfeited, err := leaving.EtcdForfeitLeadership(ctx, &machine.EtcdForfeitLeadershipRequest{})
	require.NoError(t, err)
	assert.NotEmpty(t, forfeited.Messages[0].Member)
	forfeited, err = leaving.EtcdForfeitLeadership(ctx, &machine.EtcdForfeitLeadershipRequest{})
	require.NoError(t, err)
	assert.Empty(t, forfeited.Messages[0].Member)
	require.NoError(t, leaving.EtcdLeaveCluster(ctx, &machine.EtcdLeaveClusterRequest{}))
	t.Logf("forfeit and leave took %s", time.Since(started).Round(time.Millisecond))

	assert.Equal(t, "Finished", service().State)
	assert.NotNil(t, service().Health)
	for _, asked := range []*client.Client{staying, leaving} {
		list, err := asked.EtcdMemberList(ctx, &machine.EtcdMemberListRequest{})
		require.NoError(t, err)
		assert.ElementsMatch(t, []string{"a", "b", "c", "d"}, list.Messages[0].LegacyMembers)
	}
}

func (l *lab) maintain(t *testing.T, ip, member string) {
	assert.Contains(t, l.ctl(ip, "etcd", "status").Run(t), member)
	l.ctl(ip, "etcd", "defrag").Run(t)
	l.ctl(ip, "etcd", "forfeit-leadership").Run(t)

	id, err := talosetcd.ParseMemberID(member)
	require.NoError(t, err)
	l.etcd(t, ip, func(ctx context.Context, client *clientv3.Client) error {
		_, err := etcdserverpb.NewMaintenanceClient(client.ActiveConnection()).Alarm(ctx,
			&etcdserverpb.AlarmRequest{Action: etcdserverpb.AlarmRequest_ACTIVATE, MemberID: id, Alarm: etcdserverpb.AlarmType_NOSPACE})
		return err
	})
	assert.Regexp(t, member+`\s+NOSPACE`, l.ctl(ip, "etcd", "alarm", "list").Run(t))
	l.expectDiagnostic(t, ip, "the alarm NOSPACE,")
	assert.Contains(t, l.ctl(ip, "etcd", "alarm", "disarm").Run(t), "NOSPACE")
	assert.NotContains(t, l.ctl(ip, "etcd", "alarm", "list").Run(t), "NOSPACE")
	harness.Eventually(t, func(t *assert.CollectT) {
		assert.NotContains(t, l.ctl(ip, "get", "diagnostics").Run(t), "NOSPACE")
	})
}

func (l *lab) saveUnasked(t *testing.T, ip string) {
	l.ctl(ip, "patch", "mc", "--patch", `{cluster: {etcd: {image: "`+nextEtcdImage+`"}}}`).Run(t)
	for _, reason := range []string{"scheduled", "upgrade"} {
		// The node has also saved one for each earlier membership.
		var current []string
		harness.Eventually(t, func(t *assert.CollectT) {
			current = slices.DeleteFunc(strings.Split(l.ctl(ip, "get", "etcdsnapshots", "-o", "yaml").Run(t), "---"), func(listed string) bool {
				return !strings.Contains(listed, "reason: "+reason) || strings.Contains(listed, "earlier: true")
			})
			assert.Len(t, current, 1)
		})
		saved, _ := filepath.Glob(l.ProcPath(ip, "root/var/lib/thole/snapshots/*-"+reason+".snapshot"))
		require.NotEmpty(t, saved)
		assert.Contains(t, current[0], filepath.Base(saved[len(saved)-1]))
		assert.NoError(t, etcddata.Verify(saved[len(saved)-1], false))
	}
	harness.Eventually(t, func(t *assert.CollectT) {
		assert.Contains(t, l.ctl(ip, "get", "configevents", "-o", "yaml").Run(t), "etcd (cluster.etcd.image) has passed")
	})
}

func (l *lab) recoverInPlace(t *testing.T, survivor, joiner string, lost ...string) {
	_, ip, _ := strings.Cut(survivor, "@")
	put := func(value string) (revision int64) {
		l.etcd(t, ip, func(ctx context.Context, client *clientv3.Client) error {
			response, err := client.Put(ctx, "key", value)
			if err == nil {
				revision = response.Header.Revision
			}
			return err
		})
		return revision
	}
	good, damaged := filepath.Join(t.TempDir(), "good"), filepath.Join(t.TempDir(), "damaged")
	put("before the snapshot")
	l.ctl(ip, "etcd", "snapshot", good).Run(t)
	seen := put("after the snapshot")
	content, err := os.ReadFile(good)
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(damaged, []byte(strings.ReplaceAll(string(content), "before the", "BEFORE THE")), 0o600))

	assert.Contains(t, l.ctl(ip, "bootstrap", "--recover-from", good).Fail(t), "AlreadyExists")
	l.CutPower(t, lost...)
	assert.Contains(t, l.ctl(ip, "bootstrap", "--recover-from", damaged).Fail(t), "checksum does not match")
	assert.Len(t, members(t, l.Cluster, ip), 3)
	assert.Equal(t, "member", l.OnNode(ip, "ls", "/var/lib/etcd").Run(t))

	stop := l.requestWithCrashes(t, ip, "bootstrap", "--recover-from", good)
	l.expectMembers(t, survivor)
	assert.GreaterOrEqual(t, stop(), 2)
	assert.FileExists(t, l.ProcPath(ip, "root/var/lib/etcd/member.discarded/snap/db"))
	expectRestored := func(ctx context.Context, client *clientv3.Client) error {
		_, err := client.Get(ctx, "key", clientv3.WithRev(seen))
		assert.ErrorIs(t, err, rpctypes.ErrCompacted)
		response, err := client.Get(ctx, "key")
		require.NoError(t, err)
		require.Len(t, response.Kvs, 1)
		assert.Equal(t, "before the snapshot", string(response.Kvs[0].Value))
		assert.Greater(t, response.Header.Revision, seen)
		return nil
	}
	l.etcd(t, ip, expectRestored)

	// A member that joins must get the snapshot's keys, which are in no log.
	name, joinerIP, _ := strings.Cut(joiner, "@")
	l.configure(t, joinerIP, name)
	l.expectMembers(t, survivor, joiner)
	l.etcd(t, joinerIP, expectRestored)

	// A member of the old cluster that comes back is told so, and disturbs nothing.
	l.RestorePower(t, lost[0])
	harness.Eventually(t, func(t *assert.CollectT) { l.ctl(lost[0], "version").Run(t) })
	l.expectDiagnostic(t, lost[0], "of another cluster")
	put("after the recovery")
}
