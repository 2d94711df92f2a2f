package attach

import (
	"context"
	"fmt"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

const (
	coreGroup         = "cluster.x-k8s.io"
	clusterLabel      = coreGroup + "/cluster-name"
	controlPlaneLabel = coreGroup + "/control-plane"
	pausedAnnotation  = coreGroup + "/paused"
)

func coreKind(kind string) schema.GroupKind { return schema.GroupKind{Group: coreGroup, Kind: kind} }

// inventory is what the management cluster says of one cluster.
type inventory struct {
	cluster *object
	// controlPlane is nil if there is none, or the caller may not read it.
	controlPlane       *object
	deployments, pools []*object
	machines           []machine
}

// machine is a Machine before its address is chosen.
type machine struct {
	Machine
	// object is nil for a member of a pool.
	object               *object
	nodeName, providerID string
	deleting             bool
	// candidates has the addresses from each source that was read, best source first.
	candidates []candidate
	// sourceErrors says, for each source that gave no address, what it was missing.
	sourceErrors []string
}

func readInventory(ctx context.Context, r *reader, namespace, name string) (*inventory, error) {
	cluster, err := findCluster(ctx, r, namespace, name)
	if err != nil {
		return nil, err
	}
	found := &inventory{cluster: cluster}
	// Control planes may also be Machines of their own. A ClusterClass always has the reference, but sets it late.
	if cluster.value("spec.controlPlaneRef") != nil || cluster.value("spec.topology") != nil {
		if found.controlPlane, err = r.follow(ctx, cluster, "spec.controlPlaneRef"); err != nil && !apierrors.IsForbidden(err) {
			return nil, err
		}
	}

	owned := func(kind schema.GroupKind) ([]*object, error) {
		return r.list(ctx, kind, cluster.GetNamespace(), "labelSelector", clusterLabel+"="+name)
	}
	if found.deployments, err = owned(coreKind("MachineDeployment")); err != nil && !unavailable(err) {
		return nil, err
	}
	if found.pools, err = owned(coreKind("MachinePool")); unavailable(err) {
		found.pools, err = owned(schema.GroupKind{Group: "exp." + coreGroup, Kind: "MachinePool"})
	}
	if err != nil && !unavailable(err) {
		return nil, err
	}

	objects, err := owned(coreKind("Machine"))
	if err != nil {
		return nil, err
	}
	for _, o := range objects {
		m, err := found.readMachine(ctx, r, o)
		if err != nil {
			return nil, err
		}
		found.machines = append(found.machines, m)
	}
	slices.SortStableFunc(found.machines, func(a, b machine) int { return trueFirst(a.ControlPlane, b.ControlPlane) })
	return found, nil
}

func findCluster(ctx context.Context, r *reader, namespace, name string) (*object, error) {
	if namespace != "" {
		return r.get(ctx, coreKind("Cluster"), namespace, name)
	}
	clusters, err := r.list(ctx, coreKind("Cluster"), "", "fieldSelector", fields.OneTermEqualSelector("metadata.name", name).String())
	switch {
	case err != nil:
		return nil, err
	case len(clusters) == 0:
		return nil, incompletef("Cluster %s does not exist in any namespace", name)
	case len(clusters) > 1:
		return nil, fmt.Errorf("the name %s is ambiguous, so give a namespace: there are %v", name, clusters)
	default:
		return clusters[0], nil
	}
}

func (i *inventory) readMachine(ctx context.Context, r *reader, o *object) (machine, error) {
	_, controlPlane := o.GetLabels()[controlPlaneLabel]
	m := machine{
		Machine: Machine{Name: o.GetName(), ControlPlane: controlPlane, Phase: o.text("status.phase")},
		object:  o, nodeName: o.text("status.nodeRef.name"), providerID: o.text("spec.providerID"),
	}
	switch {
	case m.leaveOutIfDeleting(o):
	case !slices.Contains([]string{"Provisioned", "Running", "Updating"}, m.Phase):
		m.LeftOut = fmt.Sprintf("%s: status.phase is %q, not Provisioned, Running or Updating", o, m.Phase)
	case !i.collectAddresses(&m, o, "status.addresses"):
		err := i.readInfrastructure(ctx, r, &m)
		if err != nil && !unavailable(err) {
			return m, err
		}
		if err != nil {
			m.sourceErrors = append(m.sourceErrors, err.Error())
		}
	}
	return m, nil
}

func (m *machine) leaveOutIfDeleting(o *object) bool {
	if m.deleting = o.deleting(); m.deleting {
		m.LeftOut = fmt.Sprintf("%s is being deleted: metadata.deletionTimestamp is set", o)
	}
	return m.deleting
}

// readInfrastructure looks for a machine's addresses in the infrastructure provider's
// objects, until one has some.
func (i *inventory) readInfrastructure(ctx context.Context, r *reader, m *machine) error {
	infrastructure, err := r.follow(ctx, m.object, "spec.infrastructureRef")
	if err != nil || m.leaveOutIfDeleting(infrastructure) || i.collectAddresses(m, infrastructure, "status.addresses") || infrastructure.GetKind() != "MetalMachine" {
		return err
	}

	// In Sidero, the ServerBinding has the addresses that the running node reports, and
	// the Server those seen at PXE boot.
	name := infrastructure.text("spec.serverRef.name")
	if name == "" {
		return incompletef("%s is bound to no Server: spec.serverRef is not set", infrastructure)
	}
	binding, err := r.get(ctx, schema.GroupKind{Group: "infrastructure." + coreGroup, Kind: "ServerBinding"}, "", name)
	if err == nil && i.collectAddresses(m, binding, "spec.addresses") || err != nil && !unavailable(err) {
		return err
	}
	server, err := r.get(ctx, schema.GroupKind{Group: "metal.sidero.dev", Kind: "Server"}, "", name)
	if err != nil {
		return fmt.Errorf("%s: spec.serverRef: %w", infrastructure, err)
	}
	i.collectAddresses(m, server, "status.addresses")
	return nil
}

func (i *inventory) paused() bool {
	_, annotated := i.cluster.GetAnnotations()[pausedAnnotation]
	return annotated || i.cluster.value("spec.paused") == true
}

// shortfalls returns a message if fewer control planes exist than their replicas ask
// for, and another for workers.
func (i *inventory) shortfalls(machines []machine) []string {
	var shortfalls []string
	compare := func(controlPlane bool, owners ...*object) {
		var (
			desired, existing int64
			claims            []string
		)
		for _, owner := range owners {
			if replicas, _ := owner.value("spec.replicas").(int64); replicas > 0 && !owner.deleting() {
				desired, claims = desired+replicas, append(claims, fmt.Sprintf("%s: spec.replicas is %d", owner, replicas))
			}
		}
		for _, m := range machines {
			if m.ControlPlane == controlPlane && !m.deleting {
				existing++
			}
		}
		if existing < desired {
			shortfalls = append(shortfalls, fmt.Sprintf("only %d of %d machines exist (%s)", existing, desired, strings.Join(claims, "; ")))
		}
	}
	if i.controlPlane != nil {
		compare(true, i.controlPlane)
	}
	compare(false, slices.Concat(i.deployments, i.pools)...)
	return shortfalls
}

// trueFirst is a comparison that sorts true before false.
func trueFirst(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return -1
	default:
		return 1
	}
}
