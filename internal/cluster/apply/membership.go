package apply

import (
	"context"
	"slices"
	"time"

	"github.com/tholepin/thole/internal/cluster/member"
	"github.com/tholepin/thole/internal/resources"
)

// This file has the stages in which nodes join and leave.

// configure gives a node its config, in whichever way it takes one.
func (r *run) configure(ctx context.Context, n NodePlan) error {
	if n.listed.Reach == member.Configured {
		if !n.listed.differs {
			return nil
		}
		return r.give(ctx, n, "change the config", n.listed.target.Text, HasNew)
	}
	r.record(n, HasUnknown)
	err := r.step(ctx, n.String(), "configure", func(ctx context.Context, progress member.Progress) error {
		if n.Install {
			return r.install(ctx, n, progress)
		}
		return r.node(n.Address).Configure(ctx, n.listed.target.Text, progress)
	})
	if err == nil {
		r.record(n, HasNew)
	}
	return err
}

func (r *run) bootstrap(ctx context.Context) error {
	for _, n := range r.plan.With(Bootstrap) {
		if err := r.configure(ctx, n); err != nil {
			return err
		}
		err := r.step(ctx, n.String(), "start etcd", func(ctx context.Context, progress member.Progress) error {
			if err := r.node(n.Address).Bootstrap(ctx, r.plan.snapshot, progress); err != nil {
				return err
			}
			return r.node(n.Address).AwaitVote(ctx, progress)
		})
		if err != nil {
			return err
		}
		n.listed.Etcd = resources.EtcdVoter
	}
	return nil
}

// join needs no order: etcd admits one member at a time by itself, and a new node can harm no other's config.
func (r *run) join(ctx context.Context) error {
	nodesKnown := r.plan.survey.kubernetesErr == nil
	// A node whose config has changed may also have yet to join.
	joining := slices.DeleteFunc(r.plan.With(Join, Change), func(n NodePlan) bool { return n.Action == Change && !n.listed.mustJoin(nodesKnown) })
	controlPlanes, _ := byRole(joining)
	servers := r.servers(r.plan.survey, nil)
	err := inBatches(byRoleInBatches(joining, r.plan.options.Parallel), func(n NodePlan) error {
		if isLeaving(n.listed.object) {
			// The host was reset by a removal that was then cut off.
			if err := r.deleteNode(ctx, n, servers, n.listed.object.Name); err != nil {
				return err
			}
		}
		if n.Action == Join {
			if err := r.configure(ctx, n); err != nil {
				return err
			}
		}
		return r.awaitJoin(ctx, n, servers, n.listed.Reach == member.Configured && nodesKnown && n.listed.object == nil)
	})
	for _, n := range controlPlanes {
		n.listed.Etcd = resources.EtcdVoter
	}
	return err
}

// awaitJoin takes whether the node's kubelet may be running while its Node is gone.
func (r *run) awaitJoin(ctx context.Context, n NodePlan, servers member.Cluster, registerAgain bool) error {
	return r.step(ctx, n.String(), "join as a "+n.Role, func(ctx context.Context, progress member.Progress) error {
		node := r.node(n.Address)
		if n.listed.controlPlane() {
			if err := node.AwaitVote(ctx, progress); err != nil {
				return err
			}
		}
		if n.listed.target.Model.Kubelet.SkipRegistration {
			return nil
		}
		if registerAgain {
			_ = node.RestartKubelet(ctx) // A kubelet that has not started yet registers by itself.
		}
		return node.AwaitRegistration(ctx, servers, n.listed.targetName, progress)
	})
}

// removeRenamed deletes the Nodes that the changes have left behind under earlier names.
func (r *run) removeRenamed(ctx context.Context) error {
	servers := r.servers(r.plan.survey, nil)
	for _, n := range r.plan.With(Change) {
		if earlier := n.listed.object; earlier != nil && earlier.Name != n.listed.targetName {
			if err := runAll(
				func() error { return r.awaitJoin(ctx, n, servers, false) },
				func() error { return r.deleteNode(ctx, n, servers, earlier.Name) },
			); err != nil {
				return err
			}
		}
	}
	return nil
}

// changeRoles does not reset a node, which would then need maintenance mode to take its new config.
// Workers become control planes first, so that etcd never has fewer members than it must.
func (r *run) changeRoles(ctx context.Context) error {
	for _, n := range slices.Concat(byRole(r.plan.With(ChangeRole))) {
		// The others serve while it is away, if there are any.
		servers := r.servers(r.plan.survey, n.listed)
		if n.listed.controlPlane() && n.listed.inEtcd() {
			servers = append(servers, r.node(n.Address))
		}
		object := n.listed.object
		err := runAll(
			when(object != nil, func() error { return r.drain(ctx, n, servers) }),
			when(!n.listed.controlPlane(), func() error { return r.step(ctx, n.String(), "leave etcd", r.node(n.Address).LeaveEtcd) }),
			func() error { return r.configure(ctx, n) },
			when(object != nil, func() error { return r.deleteNode(ctx, n, servers, object.Name) }),
			func() error { return r.awaitJoin(ctx, n, servers, true) },
		)
		if err != nil {
			return err
		}
		if n.listed.Etcd = ""; n.listed.controlPlane() {
			n.listed.Etcd = resources.EtcdVoter
		}
	}
	return nil
}

func (r *run) removeDead(ctx context.Context) error   { return r.remove(ctx, false) }
func (r *run) removeLiving(ctx context.Context) error { return r.remove(ctx, true) }

func (r *run) remove(ctx context.Context, living bool) error {
	for _, n := range r.plan.With(Remove) {
		other, servers := n.other, r.servers(r.plan.survey, nil)
		if other.answers != living {
			continue
		}
		removal := member.Removal{
			Servers: servers, Node: member.Node{Address: other.address, Via: servers[0].Address, Credentials: r.credentials},
			Answers: living, Object: other.object, EtcdMember: other.etcdMember, DrainTimeout: r.plan.options.DrainTimeout,
		}
		if living {
			removal.Stop = member.Step{Name: "reset", Run: removal.Node.Reset}
		}
		for _, step := range removal.Steps() {
			if err := r.step(ctx, n.String(), step.Name, step.Run); err != nil {
				return err
			}
		}
	}
	return nil
}

func (r *run) drain(ctx context.Context, n NodePlan, servers member.Cluster) error {
	object := n.object()
	return r.step(ctx, n.String(), "drain", func(ctx context.Context, progress member.Progress) error {
		return servers.Drain(ctx, *object, time.Now().Add(r.plan.options.DrainTimeout), progress)
	})
}

func (r *run) deleteNode(ctx context.Context, n NodePlan, servers member.Cluster, name string) error {
	return r.step(ctx, n.String(), "delete the Node", func(ctx context.Context, progress member.Progress) error {
		return servers.DeleteNode(ctx, name, progress)
	})
}

// when returns a step, or nil if it is not needed.
func when(needed bool, step func() error) func() error {
	if !needed {
		return nil
	}
	return step
}

// runAll runs the steps that are not nil, until one fails.
func runAll(steps ...func() error) error {
	for _, step := range steps {
		if step != nil {
			if err := step(); err != nil {
				return err
			}
		}
	}
	return nil
}
