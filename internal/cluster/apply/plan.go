package apply

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strings"

	"github.com/siderolabs/talos/pkg/machinery/constants"
	"k8s.io/apimachinery/pkg/util/version"

	"github.com/tholepin/thole/internal/cluster/member"
	"github.com/tholepin/thole/internal/config"
	"github.com/tholepin/thole/internal/kube"
	"github.com/tholepin/thole/internal/render"
	"github.com/tholepin/thole/internal/resources"
)

// Action is what an apply would do with a node. Scripts depend on the values.
type Action string

// The actions.
const (
	None Action = "none"
	// Bootstrap configures the first control plane of a new cluster, and starts etcd on it.
	Bootstrap Action = "bootstrap"
	Join      Action = "join"
	Change    Action = "change"
	// ChangeRole takes a node out of the cluster, and lets it join in its other role.
	ChangeRole Action = "change-role"
	Remove     Action = "remove"
	// UpgradeThole is for a node that needs nothing else.
	UpgradeThole Action = "upgrade-thole"
	// Unlisted is a node of the cluster that is not in the file, and stays.
	Unlisted    Action = "unlisted"
	Unreachable Action = "unreachable"
)

// Plan is what an apply would do. Scripts depend on its JSON keys.
type Plan struct {
	// Changes is true if there is anything to do.
	Changes bool `json:"changes"`
	// Upgrade is set if the version of Kubernetes changes.
	Upgrade *Upgrade `json:"upgrade,omitempty"`
	// Refusals are those that concern no single node.
	Refusals []string   `json:"refusals,omitempty"`
	Warnings []string   `json:"warnings,omitempty"`
	Nodes    []NodePlan `json:"nodes"`

	survey  *survey
	options Options
	// snapshot is set for a recovery.
	snapshot member.Snapshot
}

// Upgrade has two versions of Kubernetes, or of Thole.
type Upgrade struct {
	From string `json:"from"`
	To   string `json:"to"`
}

// NodePlan is what an apply would do with one node.
type NodePlan struct {
	Address netip.Addr `json:"address"`
	Name    string     `json:"name,omitempty"`
	Role    string     `json:"role"`
	Action  Action     `json:"action"`
	// Install is true if Thole is first installed, over SSH.
	Install bool `json:"install,omitempty"`
	// Thole is set if the node's version of it changes, whatever its action.
	Thole *Upgrade `json:"thole,omitempty"`
	// Reason explains an action that has no difference to show.
	Reason string `json:"reason,omitempty"`
	// Diff is the masked difference between the node's config and the file's.
	Diff     string   `json:"diff,omitempty"`
	Restarts []string `json:"restarts,omitempty"`
	// Summary says what would restart, start and be removed.
	Summary  string   `json:"summary,omitempty"`
	Warnings []string `json:"warnings,omitempty"`
	Refusals []string `json:"refusals,omitempty"`

	// One of these is set.
	listed *nodeState
	other  *otherNode
}

func (n NodePlan) String() string {
	switch {
	case !n.Address.IsValid():
		return n.Name
	case n.Name == "":
		return n.Address.String()
	default:
		return n.Name + " (" + n.Address.String() + ")"
	}
}

// Refused reports whether anything keeps the plan from being applied.
func (p *Plan) Refused() bool {
	return p.Refusals != nil || slices.ContainsFunc(p.Nodes, func(n NodePlan) bool { return n.Refusals != nil })
}

// With returns the nodes that have one of some actions.
func (p *Plan) With(actions ...Action) []NodePlan {
	return slices.DeleteFunc(slices.Clone(p.Nodes), func(n NodePlan) bool { return !slices.Contains(actions, n.Action) })
}

// Plan reads the cluster, and changes nothing.
func (c *Cluster) Plan(ctx context.Context, options Options) (plan *Plan, err error) {
	if c.Rotating() {
		return nil, errRotating
	}
	var snapshot member.Snapshot
	if options.RecoverFrom != "" {
		if options.RecoverFrom, snapshot, err = c.findSnapshot(ctx, options.RecoverFrom); err != nil {
			return nil, err
		}
	}
	if plan, err = c.compare(ctx, options); err != nil {
		return nil, err
	}
	if plan.snapshot = snapshot; snapshot == nil && c.File.Backups != nil && len(plan.With(Bootstrap)) > 0 {
		_, stored, err := c.listBackups(ctx)
		plan.checkEmptyCluster(len(stored), err, c.newSecrets)
	}
	return plan, nil
}

// compare is the part of a plan that concerns the nodes.
func (c *Cluster) compare(ctx context.Context, options Options) (*Plan, error) {
	s, err := c.survey(ctx)
	if err != nil {
		return nil, err
	}
	for _, n := range s.nodes {
		switch {
		case n.Reach != member.Foreign:
		case c.newSecrets:
			return nil, c.File.Mistake(cmp.Or(c.File.SecretsLine(), n.Line), "%s already has a config, and %s does not exist; "+
				"put the cluster's secrets there, or get them with 'thole import'", n.Address, c.File.SecretsPath())
		default:
			return nil, c.File.Mistake(n.Line, "%s is a node of another cluster than the secrets are of: it has another Talos CA; "+
				"use that cluster's secrets, or reset the node", n.Address)
		}
	}
	plan := decide(s, options)
	if refusal := checkVersionStep(plan.Upgrade); refusal != "" {
		return nil, c.File.Mistake(c.File.VersionLine, "%s", refusal)
	}
	return plan, nil
}

// decide says what each node needs, and what stands in the way.
func decide(s *survey, options Options) *Plan {
	plan := &Plan{survey: s, options: options, Upgrade: upgradeOf(s)}
	exists := slices.ContainsFunc(s.nodes, (*nodeState).inEtcd)
	for _, n := range s.nodes {
		node := decideNode(n, exists && s.kubernetesErr == nil)
		node.decideThole(s.tholeVersion)
		plan.Nodes = append(plan.Nodes, node)
	}
	for _, other := range s.others {
		plan.Nodes = append(plan.Nodes, decideOther(other, options.Prune))
	}
	switch {
	case !exists:
		plan.chooseFounder()
	case options.RecoverFrom != "":
		plan.Refusals = append(plan.Refusals, "a cluster is recovered only onto control planes that are not members of etcd; "+
			"reset them, or leave out --recover-from if the recovery has already begun")
	case s.kubernetesErr != nil:
		plan.Warnings = append(plan.Warnings, "Nodes that are not in the file cannot be seen, as the Kubernetes API does not answer: "+s.kubernetesErr.Error())
	}
	plan.checkRemovals()
	plan.checkNames()
	plan.checkQuorum()
	plan.Changes = len(plan.With(Bootstrap, Join, Change, ChangeRole, UpgradeThole, Remove)) > 0
	return plan
}

func isLeaving(object *kube.Node) bool {
	return object != nil && object.Annotations[member.LeavingAnnotation] != ""
}

// decideNode takes whether the cluster's Nodes are known.
func decideNode(n *nodeState, nodesKnown bool) NodePlan {
	plan := NodePlan{Address: n.Address, Name: cmp.Or(n.Name, n.targetName), Role: n.Role.String(), Action: None, listed: n}
	if n.object != nil {
		plan.Name = n.object.Name
	}
	// The lines are those of a config that the user has not seen.
	for _, warning := range n.preview.Warnings {
		plan.Warnings = append(plan.Warnings, lineNumber.ReplaceAllString(warning, ""))
	}
	if n.preview.Refusal != "" {
		plan.Refusals = []string{lineNumber.ReplaceAllString(n.preview.Refusal, "")}
	}
	if plan.Install = n.bare != nil; plan.Install && n.bare.refusal != nil {
		plan.Refusals = append(plan.Refusals, n.bare.refusal.Error())
	}
	plan.Summary, plan.Diff, _ = strings.Cut(n.preview.Text, "\nConfig diff:\n\n")
	if match := restartsLine.FindStringSubmatch(plan.Summary); match != nil && match[1] != "nothing" {
		plan.Restarts = strings.Split(match[1], ", ")
	}

	switch {
	case n.Problem != nil:
		plan.Action, plan.Reason = Unreachable, n.Problem.Error()
	case n.Reach == member.Empty:
		plan.Action = Join
	case n.changesRole():
		plan.Action = ChangeRole
	case isLeaving(n.object):
		plan.Action, plan.Reason = ChangeRole, "an earlier apply began to take it out of the cluster"
	case n.differs:
		plan.Action = Change
	case n.Rejected != nil:
		plan.Action, plan.Reason = Change, "it has this config, and would try it again: "+strings.Join(n.Rejected, "; ")
	case n.Changing != "":
		plan.Action, plan.Reason = Change, "it has this config, whose trial has not ended"
	case n.mustJoin(nodesKnown):
		plan.Action, plan.Reason = Join, "it has its config, and has not joined yet"
	}
	return plan
}

var (
	lineNumber   = regexp.MustCompile(` \(line \d+\)`)
	restartsLine = regexp.MustCompile(`^Would restart: (.*)`)
)

// mustJoin reports whether a node lacks its vote in etcd, or its Node.
func (n *nodeState) mustJoin(nodesKnown bool) bool {
	return n.controlPlane() && n.Etcd != resources.EtcdVoter || nodesKnown && n.object == nil && !n.target.Model.Kubelet.SkipRegistration
}

func decideOther(other *otherNode, prune bool) NodePlan {
	plan := NodePlan{Address: other.address, Name: member.Printable(other.name), Role: "worker", Action: Unlisted, other: other}
	labelled := false
	if other.object != nil {
		_, labelled = other.object.Labels[constants.LabelNodeRoleControlPlane]
	}
	if labelled || other.etcdMember != nil {
		plan.Role = "controlplane"
	}
	if !prune && other.successor == "" {
		return plan
	}
	switch plan.Action = Remove; {
	case other.answers:
	case other.successor != "":
		plan.Reason = "its host is now the node " + other.successor + ", so only this Node is deleted"
	case other.object != nil && other.object.Ready && !isLeaving(other.object):
		plan.Refusals = []string{"its Node is Ready, but its Talos API does not answer, so it can be neither drained safely nor reset; " +
			"start its agent, or stop the host, or take it out with kubectl"}
	default:
		plan.Reason = "it does not answer, so it is only taken out of etcd and Kubernetes, and keeps its config and keys"
	}
	return plan
}

// chooseFounder picks the control plane that starts a new cluster.
func (p *Plan) chooseFounder() {
	for _, n := range p.With(Unreachable) {
		if n.listed.controlPlane() {
			p.Refusals = append(p.Refusals, fmt.Sprintf("no control plane that answers is a member of etcd, and %s may be one: a new cluster beside it would split the old; "+
				"make it answer, or take it out of the file", n))
			return
		}
	}
	at := slices.IndexFunc(p.Nodes, func(n NodePlan) bool { return n.listed.controlPlane() })
	p.Nodes[at].Action, p.Nodes[at].Reason = Bootstrap, ""
	if p.options.RecoverFrom != "" {
		p.Nodes[at].Reason = "from the snapshot " + p.options.RecoverFrom
	}
}

// checkRemovals refuses to reset a node that may be in the file under another address, as behind NAT.
func (p *Plan) checkRemovals() {
	at := slices.IndexFunc(p.Nodes, func(n NodePlan) bool { return n.Action == Unreachable && n.listed.object == nil })
	for i, n := range p.Nodes {
		if at >= 0 && n.Action == Remove && n.other.answers {
			p.Nodes[i].Refusals = append(n.Refusals, fmt.Sprintf("it may be the host that the file has as %s; make that answer, or take it out of the file", p.Nodes[at]))
		}
	}
}

// checkNames refuses two nodes that would be one Node.
func (p *Plan) checkNames() {
	taken := map[string]NodePlan{}
	for _, n := range p.Nodes {
		// A dead node's name is free once the node has been removed.
		if n.other != nil && (n.Action == Unlisted || n.other.answers) {
			taken[n.Name] = n
		}
	}
	for i, n := range p.Nodes {
		if n.listed == nil {
			continue
		}
		name := cmp.Or(n.listed.targetName, n.Name)
		if first, found := taken[name]; found && name != "" {
			p.Nodes[i].Refusals = append(n.Refusals, fmt.Sprintf("its Node would have the name of %s; give it another with the patch "+
				"'{apiVersion: v1alpha1, kind: HostnameConfig, auto: \"off\", hostname: NAME}', or remove the other first", first))
		}
		taken[name] = n
	}
}

// checkQuorum refuses to restart an etcd member that the quorum needs because others are down.
func (p *Plan) checkQuorum() {
	var down []string
	voters := 0
	for _, n := range p.Nodes {
		listed, answers := (*member.EtcdMember)(nil), false
		if n.other != nil {
			listed, answers = n.other.etcdMember, n.other.answers
		} else {
			listed, answers = n.listed.etcdMember, n.listed.inEtcd()
		}
		// A dead member is removed before any change.
		if listed == nil || listed.Learner || n.Action == Remove && !answers {
			continue
		}
		if voters++; !answers {
			down = append(down, n.String())
		}
	}
	if len(down) == 0 || voters-len(down)-1 > voters/2 {
		return
	}
	for i, n := range p.Nodes {
		cause := "the change restarts"
		if n.Thole != nil && n.listed.inEtcd() {
			cause = "another Thole may restart"
		} else if !slices.Contains(n.Restarts, render.EtcdService) {
			continue
		}
		p.Nodes[i].Refusals = append(n.Refusals, fmt.Sprintf("%s etcd, which would lose its quorum while %s is down; "+
			"bring that back, or take it out of the file and use --prune", cause, strings.Join(down, " and ")))
	}
}

// newAPIServer returns the image that the node's API server changes to, or "".
func (n *nodeState) newAPIServer() string {
	if !n.differs || n.changesRole() || n.APIServerImage == "" {
		return ""
	}
	if server := n.target.Images()[0]; server.Named && config.ImageTag(server.Image) != config.ImageTag(n.APIServerImage) {
		return server.Image
	}
	return ""
}

// upgradeOf returns the step of the oldest API server that changes its version, or nil.
func upgradeOf(s *survey) (upgrade *Upgrade) {
	var oldest *version.Version
	for _, n := range s.nodes {
		from, fromErr := version.ParseGeneric(config.ImageTag(n.APIServerImage))
		to, toErr := version.ParseGeneric(config.ImageTag(n.newAPIServer()))
		if fromErr == nil && toErr == nil && n.inEtcd() && (oldest == nil || from.LessThan(oldest)) {
			oldest, upgrade = from, &Upgrade{From: from.String(), To: to.String()}
		}
	}
	return upgrade
}

func checkVersionStep(upgrade *Upgrade) (refusal string) {
	if upgrade == nil {
		return ""
	}
	switch from, to := version.MustParseGeneric(upgrade.From), version.MustParseGeneric(upgrade.To); {
	case to.Minor() > from.Minor()+1:
		return fmt.Sprintf("the cluster runs Kubernetes %s, and %s would skip a minor version; go to 1.%d first", from, to, from.Minor()+1)
	case to.Minor() < from.Minor():
		return fmt.Sprintf("the cluster runs Kubernetes %s, and cannot go back to %s; keep 1.%d, or recover from a snapshot of that version", from, to, from.Minor())
	default:
		return ""
	}
}

// object returns the node's Kubernetes Node, or nil.
func (n NodePlan) object() *kube.Node {
	if n.other != nil {
		return n.other.object
	}
	return n.listed.object
}
