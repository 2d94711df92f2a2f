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

	"github.com/tholepin/thole/internal/resources"
)

const (
	callTimeout = 5 * time.Second
	// A round follows the last after a change, within these bounds. The longer
	// one is for what cannot be watched, such as a node that is down.
	shortestPause, longestPause = 250 * time.Millisecond, 2 * time.Second
	nodesAtOnce                 = 32
	// In a cluster where much is wrong, only the first few are watched and have their logs read.
	closelyFollowed = 5
)

// Options say what to check. The zero value looks once, at everything.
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
	// discovered outlasts a round in which its sources are down.
	discovered []Node
}

// Run checks a cluster until it is healthy, a change has been rejected or the time
// is up, and returns the last whole report. The only error is that of the context.
func Run(ctx context.Context, talos *client.Client, options Options) (Report, error) {
	r := &runner{Options: options, talos: talos}
	waiting, cancel := context.WithTimeout(ctx, options.Timeout)
	defer cancel()

	var last Report
	for within := ctx; ; within = waiting {
		s, report := r.round(within)
		if over(within) {
			if over(ctx) {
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

// over also looks at the clock, as a server can act on a deadline before the context does.
func over(ctx context.Context) bool {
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
	for _, expected := range r.expected(ctx, known(members, s.kube.nodes.Items), s.kube.err == nil) {
		if n := (&node{Node: expected}); n.ControlPlane || r.Until > UntilAPI {
			s.nodes = append(s.nodes, n)
			reads.Go(func() error { n.read(ctx, r.talos); return nil })
		}
	}
	_ = reads.Wait() // Errors are kept in the snapshot.
	s.nodes = distinct(s.nodes)
	s.pair()

	report := judge(s, r.Until)
	for i := range report.Problems[:min(len(report.Problems), closelyFollowed)] {
		if problem := &report.Problems[i]; problem.log.target != "" {
			problem.Details = append(problem.Details, problem.log.tail(ctx, r.talos)...)
		}
	}
	return s, report
}

// members fails only if the endpoint does not answer: discovery may be off.
func (r *runner) members(ctx context.Context) ([]resources.Item[cluster.MemberSpec], error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	if _, err := r.talos.Version(ctx); err != nil {
		return nil, err
	}
	members, _ := list(ctx, r.talos, resources.Members)
	return members, nil
}

// expected returns the nodes to check. What is known is complete if Kubernetes had its say.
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
		return listed(r.ControlPlanes, r.Workers, known)
	case slices.ContainsFunc(known, func(n Node) bool { return n.ControlPlane }):
		return known
	default:
		return append(r.guessControlPlanes(ctx), known...)
	}
}

// guessControlPlanes is for a cluster with no discovery and no Kubernetes yet:
// etcd's members, or before there are any, the endpoint itself.
func (r *runner) guessControlPlanes(ctx context.Context) []Node {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	var nodes []Node
	if own, err := get(ctx, r.talos, resources.NodeAddresses.ID(network.NodeAddressDefaultID)); err == nil && len(own.IPs()) > 0 {
		nodes = append(nodes, Node{ControlPlane: true, Addresses: own.IPs()})
	}
	members, err := etcdMembers(ctx, r.talos)
	if strings.Contains(message(err), "only available on control plane") {
		return nil
	}
	for _, member := range members {
		if peers := peerAddresses(member); len(peers) > 0 {
			nodes = append(nodes, Node{Name: member.GetHostname(), ControlPlane: true, Addresses: peers})
		}
	}
	return nodes
}

// pause returns when something that a failed check looks at has changed. A watch
// that cannot be had is done without.
func (r *runner) pause(ctx context.Context, s *snapshot, report Report) {
	watching, changed := context.WithTimeout(ctx, longestPause)
	defer changed()

	for _, problem := range report.Problems[:min(len(report.Problems), closelyFollowed)] {
		if i := slices.IndexFunc(s.nodes, func(n *node) bool { return answers(n) && n.String() == problem.Node }); i >= 0 {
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
