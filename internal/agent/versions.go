package agent

import (
	"context"
	"encoding/json"
	"time"

	"k8s.io/apimachinery/pkg/util/version"
	apiversion "k8s.io/apimachinery/pkg/version"

	"github.com/tholepin/thole/internal/agent/controllers/machineconfig"
	"github.com/tholepin/thole/internal/config"
	"github.com/tholepin/thole/internal/host/images"
	"github.com/tholepin/thole/internal/kube"
	"github.com/tholepin/thole/internal/paths"
	"github.com/tholepin/thole/internal/pki"
	"github.com/tholepin/thole/internal/render"
	"github.com/tholepin/thole/internal/resources"
)

// lookupTimeout is short because a client waits for the apply that these lookups are part of.
const lookupTimeout = 3 * time.Second

func (n *node) versions() machineconfig.Versions {
	return machineconfig.Versions{Talos: n.options.TalosVersion, Bundle: n.options.Bundle, Images: n.imageNames, Cluster: clusterVersion}
}

func (n *node) imageNames(ctx context.Context) (names []string) {
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	// Connect would wait for a containerd that does not run.
	if !resources.ServiceStatuses.ID(render.ContainerdService).Get(resources.View{Source: n.state}).IsHealthy() {
		return nil
	}
	store, err := images.Connect(paths.ContainerdSocket)
	if err != nil {
		return nil
	}
	defer store.Close()
	all, _ := store.List(ctx) // The list only spares a warning.
	for _, image := range all {
		names = append(names, image.Name)
	}
	return names
}

// clusterVersion asks a config's endpoint with the bootstrap token, which every node has before it joins.
func clusterVersion(ctx context.Context, model *config.Model) string {
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	access := kube.Config(resources.Access{Server: model.Cluster.Endpoint.URL, CAs: string(pki.Bundle(model.Cluster.AcceptedCAs))})
	access.BearerToken = model.Cluster.Token
	client, err := kube.ClientFor(access)
	if err != nil {
		return ""
	}
	var info apiversion.Info
	text, err := client.CoreV1().RESTClient().Get().AbsPath("/version").DoRaw(ctx)
	if err != nil || json.Unmarshal(text, &info) != nil {
		return ""
	}
	running, err := version.ParseGeneric(info.GitVersion)
	if err != nil {
		return ""
	}
	return running.String()
}
