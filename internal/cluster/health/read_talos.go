package health

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/cosi-project/runtime/pkg/safe"
	"github.com/siderolabs/talos/pkg/machinery/api/common"
	"github.com/siderolabs/talos/pkg/machinery/api/machine"
	"github.com/siderolabs/talos/pkg/machinery/client"
	"github.com/siderolabs/talos/pkg/machinery/constants"
	"github.com/siderolabs/talos/pkg/machinery/resources/block"
	"github.com/siderolabs/talos/pkg/machinery/resources/k8s"
	"github.com/siderolabs/talos/pkg/machinery/resources/network"

	"github.com/tholepin/thole/internal/cluster/replies"
	"github.com/tholepin/thole/internal/resources"
)

const (
	// fallbackDelay is how long one of a node's addresses is tried alone before the next
	// is tried in parallel.
	fallbackDelay = 500 * time.Millisecond
	logLines      = 5
	logWidth      = 400
)

var errEmptyReply = errors.New("the reply is empty")

func inParallel(work ...func()) {
	var group sync.WaitGroup
	for _, f := range work {
		group.Go(f)
	}
	group.Wait()
}

// reach sets n.target to an address at which the node answers, preferring the earlier
// ones. If none does, it sets n.attempts.
func (n *node) reach(ctx context.Context, talos *client.Client) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	type answer struct {
		index   int
		version *machine.Version
		err     error
	}
	answers, attempts := make(chan answer, len(n.Addresses)), make([]string, len(n.Addresses))
	for started, failed := 0, 0; failed < len(n.Addresses); {
		var next <-chan time.Time
		if started < len(n.Addresses) {
			go func(index int, addr netip.Addr) {
				ctx, cancel := context.WithTimeout(client.WithNode(ctx, addr.String()), callTimeout)
				defer cancel()
				reply, err := talos.Version(ctx)
				answers <- answer{index, replies.FirstMessage(reply.GetMessages()), err}
			}(started, n.Addresses[started])
			started, next = started+1, time.After(fallbackDelay)
		}
		select {
		case <-next:
		case a := <-answers:
			if a.err == nil {
				n.target, n.inContainer = n.Addresses[a.index].String(), a.version.GetPlatform().GetMode() == "container"
				return
			}
			attempts[a.index] = fmt.Sprintf("tried %s: %s", n.Addresses[a.index], oneLine(message(a.err)))
			failed++
		}
	}
	n.attempts = attempts
}

// read asks a node everything that the checks need.
func (n *node) read(ctx context.Context, talos *client.Client) {
	if n.reach(ctx, talos); n.target == "" {
		return
	}
	ctx, cancel := context.WithTimeout(client.WithNode(ctx, n.target), callTimeout)
	defer cancel()
	// The Waits are read before and after everything else, so that a config change which
	// overlaps these reads is seen, and its restarts are not taken for crashes. A change
	// that was rejected earlier has left a Diagnostic.
	n.waits.set(resources.FetchAll(ctx, talos.COSI, resources.Waits))
	inParallel(
		func() { n.readIdentity(ctx, talos) },
		func() { n.readSizes(ctx, talos) },
		func() { n.readControlPlane(ctx, talos) },
		func() { n.status.set(resources.Fetch(ctx, talos.COSI, resources.MachineStatus)) },
		func() { n.diagnostics.set(resources.FetchAll(ctx, talos.COSI, resources.Diagnostics)) },
		func() { n.ownStatus.set(resources.FetchAll(ctx, talos.COSI, resources.NodeStatuses)) },
		func() {
			reply, err := talos.ServiceList(ctx)
			n.services.set(replies.FirstMessage(reply.GetMessages()).GetServices(), err)
		},
	)
	if later, err := resources.FetchAll(ctx, talos.COSI, resources.Waits); err == nil && n.change() == nil && slices.ContainsFunc(later, isChange) {
		n.waits.set(later, nil)
	}
}

// readIdentity reads the node's name and addresses. Errors are ignored, as it only
// adds to what is already known.
func (n *node) readIdentity(ctx context.Context, talos *client.Client) {
	if name, err := resources.Fetch(ctx, talos.COSI, resources.Nodename); err == nil {
		n.Name, n.unregistered = name.Nodename, name.SkipNodeRegistration
	}
	if own, err := resources.Fetch(ctx, talos.COSI, resources.NodeAddresses.ID(network.NodeAddressCurrentID)); err == nil {
		n.Addresses = union(n.Addresses, own.IPs()...)
	}
}

func (n *node) readSizes(ctx context.Context, talos *client.Client) {
	if n.inContainer {
		return
	}
	reply, err := talos.Memory(ctx)
	n.memory.set(replies.FirstMessage(reply.GetMessages()).GetMeminfo().GetMemtotal()<<10, err)

	volume, err := safe.StateGetByID[*block.VolumeStatus](ctx, talos.COSI, constants.EphemeralPartitionLabel)
	if n.disk.err = err; err == nil {
		n.disk.value = volume.TypedSpec().Size
	}
}

func (n *node) readControlPlane(ctx context.Context, talos *client.Client) {
	if !n.ControlPlane {
		return
	}
	inParallel(
		func() { n.etcdMembers.set(etcdMembers(ctx, talos)) },
		func() { n.staticPods.set(resources.FetchAll(ctx, talos.COSI, resources.StaticPodStatuses)) },
		func() { n.containers.set(containers(ctx, talos)) },
		func() { n.readDisabled(ctx, talos) },
	)
}

// readDisabled finds the components and add-ons that the config turns off. One whose
// config cannot be read counts as on, unless access was denied; see isDisabled.
func (n *node) readDisabled(ctx context.Context, talos *client.Client) {
	n.disabled, n.pending = map[string]bool{}, map[string]bool{}
	if config, err := resources.Fetch(ctx, talos.COSI, resources.ControllerManagerConfig); err == nil {
		n.disabled[k8s.ControllerManagerID] = !config.Enabled
	} else {
		n.configDenied = denied(err)
	}
	if config, err := resources.Fetch(ctx, talos.COSI, resources.SchedulerConfig); err == nil {
		n.disabled[k8s.SchedulerID] = !config.Enabled
	}
	config, err := resources.Fetch(ctx, talos.COSI, resources.BootstrapManifestsConfig)
	if err != nil {
		return
	}
	n.disabled[proxyApp], n.disabled[dnsApp] = !config.ProxyEnabled, !config.CoreDNSEnabled
	var applied string
	if status, err := resources.Fetch(ctx, talos.COSI, resources.ManifestStatus); err == nil {
		applied = strings.Join(status.ManifestsApplied, " ")
	}
	n.pending[proxyApp], n.pending[dnsApp] = !strings.Contains(applied, "kube-proxy"), !strings.Contains(applied, "core-dns")
}

func etcdMembers(ctx context.Context, talos *client.Client) ([]*machine.EtcdMember, error) {
	reply, err := talos.EtcdMemberList(ctx, &machine.EtcdMemberListRequest{QueryLocal: true})
	members := replies.FirstMessage(reply.GetMessages()).GetMembers()
	if err == nil && len(members) == 0 {
		err = errEmptyReply
	}
	return members, err
}

func containers(ctx context.Context, talos *client.Client) ([]*machine.ContainerInfo, error) {
	reply, err := talos.Containers(ctx, constants.K8sContainerdNamespace, common.ContainerDriver_CRI)
	return replies.FirstMessage(reply.GetMessages()).GetContainers(), err
}

// logSource is the log of a service, or of a pod's container, on a node.
type logSource struct{ target, service, pod, container string }

// runtimePrefix matches what the container runtime puts before each log line.
var runtimePrefix = regexp.MustCompile(`^\S+ std(out|err) [FP] `)

// tail returns the log's last lines, or nil on any error: they are only extra detail
// for a problem.
func (l logSource) tail(ctx context.Context, talos *client.Client) []string {
	ctx, cancel := context.WithTimeout(client.WithNode(ctx, l.target), callTimeout)
	defer cancel()
	namespace, driver, id := constants.SystemContainerdNamespace, common.ContainerDriver_CONTAINERD, l.service
	if l.pod != "" {
		all, _ := containers(ctx, talos)
		runs := containersOf(all, l.pod, l.container)
		if len(runs) == 0 {
			return nil
		}
		// Prefer a container that has exited: its log has the cause, and its replacement has
		// only just started.
		namespace, driver, id = constants.K8sContainerdNamespace, common.ContainerDriver_CRI, runs[max(slices.IndexFunc(runs, hasExited), 0)].GetId()
	}
	stream, err := talos.Logs(ctx, namespace, driver, id, false, logLines)
	if err != nil {
		return nil
	}
	reader, err := client.ReadStream(stream)
	if err != nil {
		return nil
	}
	defer reader.Close()
	text, _ := io.ReadAll(io.LimitReader(reader, 1<<20))

	var lines []string
	for line := range strings.Lines(string(text)) {
		if line = oneLine(runtimePrefix.ReplaceAllString(line, "")); line != "" {
			lines = append(lines, "log: "+strings.ToValidUTF8(line[:min(len(line), logWidth)], ""))
		}
	}
	return lines
}
