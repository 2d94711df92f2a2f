// Package apply makes a cluster match its cluster file.
//
// It keeps no state of its own. Each run reads every node, decides in a pure function what each
// needs, and checks all of that before it changes any node. So a run that was cut off is
// continued by running it again. A change reaches a second node only after it has passed its
// trial on the first, and a node that rejects it gets its earlier config back.
package apply

import (
	"context"
	"fmt"
	"net/netip"
	"slices"

	"github.com/siderolabs/crypto/x509"
	"github.com/siderolabs/talos/pkg/machinery/config/machine"
	"golang.org/x/sync/errgroup"

	"github.com/tholepin/thole/internal/cluster/clusterfile"
	"github.com/tholepin/thole/internal/cluster/member"
	"github.com/tholepin/thole/internal/config"
	"github.com/tholepin/thole/internal/kube"
	"github.com/tholepin/thole/internal/render"
	"github.com/tholepin/thole/internal/render/preview"
	"github.com/tholepin/thole/internal/resources"
)

// nodesAtOnce limits how many nodes are read at the same time.
const nodesAtOnce = 32

// Cluster is a cluster file with its secrets.
type Cluster struct {
	File    *clusterfile.File
	secrets *config.Secrets
	// newSecrets is true while the secrets exist only in memory.
	newSecrets  bool
	admin       *x509.PEMEncodedCertificateAndKey
	credentials member.Credentials
}

// Open takes the file's secrets, or nil if it has none yet. New ones are written only by Apply.
func Open(file *clusterfile.File, secrets *config.Secrets) (_ *Cluster, err error) {
	c := &Cluster{File: file, secrets: secrets, newSecrets: secrets == nil}
	if c.newSecrets {
		if c.secrets, err = config.NewSecrets(); err != nil {
			return nil, fmt.Errorf("make the cluster's secrets: %w", err)
		}
	}
	if c.admin, err = c.secrets.Admin(); err == nil {
		c.credentials, err = member.NewCredentials(c.secrets.TalosCA(), c.admin)
	}
	if err != nil {
		return nil, file.Mistake(file.SecretsLine(), "issue a client certificate from the secrets: %v", err)
	}
	return c, nil
}

func (c *Cluster) node(address netip.Addr) member.Node {
	return member.Node{Address: address, Credentials: c.credentials}
}

// survey is all that is known of a cluster at one time.
type survey struct {
	// tholeVersion is the file's.
	tholeVersion string
	nodes        []*nodeState
	// others are in the cluster, and not in the file.
	others []*otherNode

	etcd []member.EtcdMember
	// kubernetesErr says why the Nodes are not known.
	kubernetesErr error
}

// nodeState is a node of the file.
type nodeState struct {
	clusterfile.Node
	member.Observation

	// readErr ends the survey, which a node that merely does not answer does not.
	readErr error

	// bare is set for a host that lacks Thole.
	bare *bareHost

	target *config.Config
	// current is nil unless the node is configured.
	current *config.Config
	// targetName is the name that its Node has with the target config.
	targetName string
	// differs is true if its config is not the target.
	differs bool
	preview member.Preview

	// object is its Kubernetes Node, and etcdMember its member, if it has them.
	object     *kube.Node
	etcdMember *member.EtcdMember
}

func (n *nodeState) controlPlane() bool { return n.Role == machine.TypeControlPlane }

func (n *nodeState) changesRole() bool {
	return n.current != nil && n.controlPlane() != (n.current.Model.ControlPlane != nil)
}

// inEtcd reports whether the node has founded or joined an etcd cluster, and not left it.
func (n *nodeState) inEtcd() bool {
	return !slices.Contains([]resources.EtcdPhase{"", resources.EtcdNone, resources.EtcdLeft, resources.EtcdRemoved}, n.Etcd)
}

// otherNode is a Kubernetes Node or an etcd member, or both, that the file does not list.
type otherNode struct {
	name       string
	address    netip.Addr
	object     *kube.Node
	etcdMember *member.EtcdMember
	// answers is true if its Talos API accepts the credentials, and says that it is this node.
	answers bool
	// successor is the name of the node that answers at its address, if that is another.
	successor string
}

// identify takes what answers at the node's address. A host that was renamed, or set up again,
// leaves a Node with its address behind, and must not be reset for that.
func (o *otherNode) identify(found member.Observation) {
	if found.Reach != member.Configured {
		return
	}
	if o.answers = o.object == nil || found.Name == o.name; !o.answers {
		o.successor = found.Name
	}
}

func inParallel[T any](items []T, work func(T)) {
	var group errgroup.Group
	group.SetLimit(nodesAtOnce)
	for _, item := range items {
		group.Go(func() error { work(item); return nil })
	}
	_ = group.Wait() // No work returns an error.
}

func (c *Cluster) survey(ctx context.Context) (*survey, error) {
	s := &survey{tholeVersion: c.File.TholeVersion}
	for _, node := range c.File.Nodes {
		s.nodes = append(s.nodes, &nodeState{Node: node})
	}
	inParallel(s.nodes, func(n *nodeState) { n.readErr = c.read(ctx, n) })
	for _, n := range s.nodes {
		if n.readErr != nil {
			return nil, n.readErr
		}
	}

	var objects []kube.Node
	servers := c.servers(s, nil)
	// With no answer from etcd, the file's nodes still say whether they are members.
	s.etcd, _ = servers.EtcdMembers(ctx)
	objects, s.kubernetesErr = servers.Nodes(ctx)
	s.match(objects)
	inParallel(s.others, func(other *otherNode) {
		// Its address may be one that only the cluster reaches.
		other.identify(member.Node{Address: other.address, Via: servers[0].Address, Credentials: c.credentials}.Observe(ctx))
	})
	return s, ctx.Err()
}

// controlPlanes returns those of the file, without asking which of them serve.
func (c *Cluster) controlPlanes() (all member.Cluster) {
	for _, node := range c.File.Nodes {
		if node.Role == machine.TypeControlPlane {
			all = append(all, c.node(node.Address))
		}
	}
	return all
}

// servers returns the control planes that are members of etcd, but one.
func (c *Cluster) servers(s *survey, except *nodeState) member.Cluster {
	var servers member.Cluster
	for _, n := range s.nodes {
		if n.inEtcd() && n != except {
			servers = append(servers, c.node(n.Address))
		}
	}
	return servers
}

// read observes a node, and has its target config checked.
func (c *Cluster) read(ctx context.Context, n *nodeState) (err error) {
	if n.target, err = c.File.Config(n.Node, c.secrets); err != nil {
		return err
	}
	if n.Observation = c.node(n.Address).Observe(ctx); n.Reach == member.Silent && n.SSH != "" {
		if err := c.examine(ctx, n); err != nil {
			return err
		}
	}
	if n.Problem != nil {
		return nil
	}
	n.targetName = render.Node{Model: n.target.Model, Host: n.Host}.Name()
	if n.Reach == member.Configured {
		var findings config.Findings
		if n.current, findings = config.LoadStored(n.Config); n.current == nil {
			return fmt.Errorf("read the config of %s: %w; use a Thole as new as the node's", n.Address, findings.Err())
		}
		difference, err := preview.ConfigDiff(n.Config, n.target.Text)
		if n.differs = difference != ""; err != nil || !n.differs {
			return err
		}
	}
	// An empty node has not proved who it is, so a plan sends it no secrets. A control plane
	// refuses a worker's config until it has left etcd.
	if n.Reach == member.Empty || n.changesRole() {
		n.preview = checkLocally(n)
	} else if n.preview, err = c.node(n.Address).Preview(ctx, n.target.Text); err != nil {
		n.Observation = member.Observation{Reach: member.Silent, Problem: err}
	}
	return nil
}

// checkLocally makes the checks that a node would, as far as its host's facts allow.
func checkLocally(n *nodeState) member.Preview {
	cfg, plan, findings := render.Load(n.target.Text, n.Host)
	if cfg != nil {
		next := render.Node{Model: cfg.Model, Host: n.Host}
		// The addresses of a bare host are checked when it is prepared.
		if n.bare == nil {
			render.CheckAddresses(nil, next, plan, nil, &findings)
		}
		if n.current != nil {
			render.Transition{Current: render.Node{Model: n.current.Model, Host: n.Host}, Next: next}.Check(&findings)
		}
		findings = cfg.Locate(findings)
	}
	checked := member.Preview{Warnings: findings.Warnings()}
	if err := findings.Err(); err != nil {
		checked.Refusal = err.Error()
	}
	return checked
}

// match gives each node of the file its Kubernetes Node and its etcd member, and collects the rest.
func (s *survey) match(objects []kube.Node) {
	owner := func(name string, addresses []netip.Addr) *nodeState {
		at := slices.IndexFunc(s.nodes, func(n *nodeState) bool { return n.Reach == member.Configured && n.Name == name })
		if at < 0 {
			// A node that answers has said its name, so a Node of another name is an earlier one.
			at = slices.IndexFunc(s.nodes, func(n *nodeState) bool {
				return n.Reach != member.Configured && slices.Contains(addresses, n.Address) && (n.targetName == "" || n.targetName == name)
			})
		}
		if at < 0 {
			return nil
		}
		return s.nodes[at]
	}
	for i, object := range objects {
		if n := owner(object.Name, object.Addresses); n != nil {
			n.object = &objects[i]
		} else {
			s.others = append(s.others, &otherNode{name: object.Name, address: firstOf(object.Addresses), object: &objects[i]})
		}
	}
	for i, listed := range s.etcd {
		has := func(addresses ...netip.Addr) bool {
			return slices.ContainsFunc(addresses, func(addr netip.Addr) bool { return slices.Contains(listed.Addresses, addr) })
		}
		if at := slices.IndexFunc(s.nodes, func(n *nodeState) bool {
			return has(n.Address) || has(n.Host.Addresses...) || n.object != nil && has(n.object.Addresses...)
		}); at >= 0 {
			s.nodes[at].etcdMember = &s.etcd[i]
		} else if at := slices.IndexFunc(s.others, func(o *otherNode) bool {
			return o.object != nil && (has(o.object.Addresses...) || o.name == listed.Name)
		}); at >= 0 {
			s.others[at].etcdMember = &s.etcd[i]
		} else {
			s.others = append(s.others, &otherNode{name: listed.Name, address: firstOf(listed.Addresses), etcdMember: &s.etcd[i]})
		}
	}
}

func firstOf(addresses []netip.Addr) netip.Addr {
	if len(addresses) == 0 {
		return netip.Addr{}
	}
	return addresses[0]
}
