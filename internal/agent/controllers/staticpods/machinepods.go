package staticpods

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"

	"github.com/siderolabs/talos/pkg/machinery/resources/k8s"

	"github.com/tholepin/thole/internal/agent/reconcile"
	"github.com/tholepin/thole/internal/host/ledger"
	"github.com/tholepin/thole/internal/render"
	"github.com/tholepin/thole/internal/resources"
)

// MachinePods writes the static pods of the config's machine.pods to the kubelet's manifest folder.
func MachinePods(hostLedger *ledger.Ledger) reconcile.Controller {
	const name = "machine-pods"
	var given versionLog
	return reconcile.Controller{
		Name:    name,
		Inputs:  resources.NodeAnd(),
		Outputs: []resources.Ref{resources.StaticPods, resources.MachinePodsWritten},
		Reconcile: func(_ context.Context, p *reconcile.Pass) error {
			var changes []ledger.Change
			versions := map[string]string{}
			defer given.log(p.Log, versions)

			if node := resources.Node(p); node != nil {
				dir := render.StaticPodDir(node.Kubelet.NoManifestsFolder)
				changes = append(changes, ledger.Change{Kind: ledger.Dir, Name: dir})
				pods, findings := node.MachinePods()
				p.Unfinished(findings.Err())
				for _, pod := range pods {
					output := resources.StaticPods.ID(pod.ID)
					output.Put(p, k8s.StaticPodSpec{Pod: pod.Pod})
					versions[pod.ID] = output.Version(p)
					text, _ := json.Marshal(pod.Pod) // Decoded JSON always encodes.
					// A pod's name may be too long for a file name, so it is truncated and a hash
					// is added.
					file := fmt.Sprintf("%s/thole-%.100s-%.4x.json", dir, pod.ID, sha256.Sum256([]byte(pod.ID)))
					changes = append(changes, ledger.Change{Kind: ledger.File, Name: file, Content: text, Mode: 0o600})
				}
			}
			p.Unfinished(hostLedger.Converge(name, changes...))
			if len(changes) > 0 {
				resources.MachinePodsWritten.Put(p, resources.Milestone{})
			}
			return nil
		},
	}
}
