package health

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/cosi-project/runtime/pkg/state"
	"github.com/siderolabs/talos/pkg/machinery/client"
	"github.com/siderolabs/talos/pkg/machinery/resources/cluster"
	"github.com/siderolabs/talos/pkg/machinery/resources/network"
	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes"

	"github.com/tholepin/thole/internal/cluster/replies"
	"github.com/tholepin/thole/internal/resources"
)

const (
	callTimeout = 5 * time.Second
	// The bounds of the pause between rounds, which a watch event ends early. The longer
	// one covers what cannot be watched, such as a node that is down.
	shortestPause, longestPause = 250 * time.Millisecond, 2 * time.Second
	nodesAtOnce                 = 32
	// maxFollowedProblems is how many of a report's problems have their logs read and
	// their nodes watched.
	maxFollowedProblems = 5
)

// Options say what to check. The zero value runs every check once.
type Options struct {
	// ControlPlanes and Workers name each expected node by any of its addresses.
	// With neither, the nodes are discovered.
	ControlPlanes, Workers []netip.Addr
	// KubernetesEndpoint replaces the server of the cluster's kubeconfig.
	KubernetesEndpoint string
	Until              Until
	// Timeout is how long to wait. The first round always runs to its end, so
	// that there is something to report.
	Timeout time.Duration
	// Progress, if set, gets the report of each round.
	Progress func(Report)
}

// ParseAddresses reads a list of nodes.
func ParseAddresses(texts []string) ([]netip.Addr, error) {
	var addresses []netip.Addr
	for _, text := range texts {
		addr, err := netip.ParseAddr(text)
		if err != nil {
			return nil, fmt.Errorf("node %q is not an IP address", text)
		}
		addresses = append(addresses, addr)
	}
	return addresses, nil
}

type runner struct {
	Options
	talos  *client.Client
	kube   kubernetes.Interface
	server string
	// discovered is the last list of nodes, kept for rounds in which Kubernetes is down.
	discovered []Node
}

// Run checks a cluster until it is healthy, a config change has been rejected or the
// time is up, and returns the last complete report. The only error is the context's.
func Run(ctx context.Context, talos *client.Client, options Options) (Report, error) {
	r := &runner{Options: options, talos: talos}
	waiting, cancel := context.WithTimeout(ctx, options.Timeout)
	defer cancel()

	var last Report
	for within := ctx; ; within = waiting {
		s, report := r.round(within)
		if expired(within) {
			if expired(ctx) {
				<-ctx.Done()
			}
			return last, ctx.Err()
		}
		if last = report; r.Progress != nil {
			r.Progress(report)
		}
		if report.Status == Healthy || report.rejected {
			return report, nil
		}
		if r.pause(waiting, s, report); waiting.Err() != nil {
			return report, ctx.Err()
		}
	}
}

// expired reports whether the context has ended or its deadline has passed. A server
// can act on the deadline before the context's timer fires.
func expired(ctx context.Context) bool {
	deadline, has := ctx.Deadline()
	return ctx.Err() != nil || has && time.Until(deadline) <= 0
}

func (r *runner) round(ctx context.Context) (*snapshot, Report) {
	s := &snapshot{}
	members, err := r.members(ctx)
	if err != nil {
		return s, Report{Status: Unreachable, Checks: []Result{}, Nodes: []Node{}, Problems: []Problem{{
			Check: "apid", Cause: "the Talos API cannot be reached: " + oneLine(message(err)),
			Next: endpointRemedy(message(err)),
		}}}
	}
	s.kube = r.readKubernetes(ctx)

	var reads errgroup.Group
	reads.SetLimit(nodesAtOnce)
	for _, expected := range r.expected(ctx, knownNodes(members, s.kube.nodes.Items), s.kube.err == nil) {
		if n := (&node{Node: expected}); n.ControlPlane || r.Until > UntilAPI {
			s.nodes = append(s.nodes, n)
			reads.Go(func() error { n.read(ctx, r.talos); return nil })
		}
	}
	_ = reads.Wait() // Errors are kept in the snapshot.
	s.nodes = distinct(s.nodes)
	s.matchNodes()

	report := evaluate(s, r.Until)
	for i := range report.Problems[:min(len(report.Problems), maxFollowedProblems)] {
		if problem := &report.Problems[i]; problem.log.target != "" {
			problem.Details = append(problem.Details, problem.log.tail(ctx, r.talos)...)
		}
	}
	return s, report
}

// members returns the members from cluster discovery. It fails only if the endpoint
// does not answer, since discovery may be off.
func (r *runner) members(ctx context.Context) ([]resources.Item[cluster.MemberSpec], error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	if _, err := r.talos.Version(ctx); err != nil {
		return nil, err
	}
	members, _ := resources.FetchAll(ctx, r.talos.COSI, resources.Members)
	return members, nil
}

// expected returns the nodes to check. complete is false if Kubernetes could not be
// read; the nodes of earlier rounds are then kept.
func (r *runner) expected(ctx context.Context, known []Node, complete bool) []Node {
	if !complete {
		for _, earlier := range r.discovered {
			if i := slices.IndexFunc(known, func(n Node) bool { return n.Name == earlier.Name }); i >= 0 {
				known[i].Addresses = union(earlier.Addresses, known[i].Addresses...)
			} else {
				known = append(known, earlier)
			}
		}
	}
	r.discovered = known
	switch {
	case len(r.ControlPlanes)+len(r.Workers) > 0:
		return listedNodes(r.ControlPlanes, r.Workers, known)
	case slices.ContainsFunc(known, func(n Node) bool { return n.ControlPlane }):
		return known
	default:
		return append(r.guessControlPlanes(ctx), known...)
	}
}

// guessControlPlanes finds the control planes of a cluster that has neither discovery
// nor Kubernetes yet: the endpoint itself, unless it is a worker, and etcd's members.
func (r *runner) guessControlPlanes(ctx context.Context) []Node {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	var nodes []Node
	if own, err := resources.Fetch(ctx, r.talos.COSI, resources.NodeAddresses.ID(network.NodeAddressDefaultID)); err == nil && len(own.IPs()) > 0 {
		nodes = append(nodes, Node{ControlPlane: true, Addresses: own.IPs()})
	}
	members, err := etcdMembers(ctx, r.talos)
	if strings.Contains(message(err), "only available on control plane") {
		return nil
	}
	for _, member := range members {
		if peers := replies.PeerAddresses(member); len(peers) > 0 {
			nodes = append(nodes, Node{Name: member.GetHostname(), ControlPlane: true, Addresses: peers})
		}
	}
	return nodes
}

// pause waits until something that a failed check reads has changed, or for
// longestPause. A watch that cannot be started is ignored.
func (r *runner) pause(ctx context.Context, s *snapshot, report Report) {
	watching, changed := context.WithTimeout(ctx, longestPause)
	defer changed()

	for _, problem := range report.Problems[:min(len(report.Problems), maxFollowedProblems)] {
		if i := slices.IndexFunc(s.nodes, func(n *node) bool { return isReachable(n) && n.String() == problem.Node }); i >= 0 {
			for _, kind := range []resources.Ref{resources.Services, resources.Waits, resources.Diagnostics, resources.MachineStatus, resources.StaticPodStatuses} {
				go r.watchTalos(client.WithNode(watching, s.nodes[i].target), kind, changed)
			}
		}
	}
	if s.kube.server != "" && s.kube.err == nil {
		core := r.kube.CoreV1()
		go watchKubernetes(watching, core.Nodes().Watch, metav1.ListOptions{ResourceVersion: s.kube.nodes.ResourceVersion}, changed)
		go watchKubernetes(watching, core.Pods(metav1.NamespaceSystem).Watch,
			metav1.ListOptions{ResourceVersion: s.kube.pods.ResourceVersion, LabelSelector: podSelector}, changed)
	}

	select {
	case <-ctx.Done():
	case <-time.After(shortestPause):
		<-watching.Done()
	}
}

func (r *runner) watchTalos(ctx context.Context, kind resources.Ref, changed func()) {
	events := make(chan state.Event)
	if r.talos.COSI.WatchKind(ctx, kind.Pointer(), events) != nil {
		return
	}
	select {
	case <-ctx.Done():
	case event := <-events:
		if event.Type != state.Errored {
			changed()
		}
	}
}

func watchKubernetes(ctx context.Context, start func(context.Context, metav1.ListOptions) (watch.Interface, error), from metav1.ListOptions, changed func()) {
	events, err := start(ctx, from)
	if err != nil {
		return
	}
	defer events.Stop()
	if event, open := <-events.ResultChan(); open && event.Type != watch.Error {
		changed()
	}
}
