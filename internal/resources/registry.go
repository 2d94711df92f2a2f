package resources

import (
	"context"
	"fmt"

	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/cosi-project/runtime/pkg/resource/meta"
	"github.com/cosi-project/runtime/pkg/state"
	"github.com/cosi-project/runtime/pkg/state/impl/inmem"
	"github.com/cosi-project/runtime/pkg/state/impl/namespaced"
	"github.com/cosi-project/runtime/pkg/state/registry"
	talosconfig "github.com/siderolabs/talos/pkg/machinery/resources/config"
	"github.com/siderolabs/talos/pkg/machinery/resources/k8s"
)

// historyLength is how many changes of one type a watcher may fall behind. With
// COSI's default, a burst of Nodes in a large cluster ends the runtime.
const historyLength = 16384

// catalogue has one empty resource for each handle in this package.
var catalogue = []meta.ResourceWithRD{talosconfig.NewMachineConfig(nil), talosconfig.NewMachineType()}

// alsoSensitive are the types that Talos shows to readers although they carry
// tokens, download headers, or flags and environments that may be secret.
var alsoSensitive = map[resource.Type]bool{
	k8s.AdmissionControlConfigType:   true,
	k8s.BootstrapManifestsConfigType: true,
	k8s.ControllerManagerConfigType:  true,
	k8s.ExtraManifestsConfigType:     true,
	k8s.ManifestType:                 true,
	k8s.SchedulerConfigType:          true,
	k8s.StaticPodType:                true,
}

// many adds a kind to the catalogue.
func many[S any, R Typed[S]](empty func(resource.ID) R) Kind[S] {
	catalogue = append(catalogue, empty(""))
	return Kind[S]{empty: func(id resource.ID) Typed[S] { return empty(id) }}
}

// manyIn is many for a type whose constructor takes the namespace.
func manyIn[S any, R Typed[S]](namespace resource.Namespace, empty func(resource.Namespace, resource.ID) R) Kind[S] {
	return many[S](func(id resource.ID) R { return empty(namespace, id) })
}

// one adds a type that has a single resource to the catalogue.
func one[S any, R Typed[S]](empty func() R) Single[S] {
	return many[S](func(resource.ID) R { return empty() }).ID(empty().Metadata().ID())
}

// NewState returns an empty state that knows every type and namespace of the
// catalogue. The control plane's namespace is persisted in durable, unless that is
// nil.
func NewState(ctx context.Context, durable inmem.BackingStore) (state.State, error) {
	st := state.WrapCore(namespaced.NewState(func(namespace resource.Namespace) state.CoreState {
		options := []inmem.StateOption{inmem.WithHistoryInitialCapacity(16), inmem.WithHistoryMaxCapacity(historyLength), inmem.WithHistoryGap(4)}
		if namespace == k8s.ControlPlaneNamespaceName && durable != nil {
			options = append(options, inmem.WithBackingStore(durable))
		}
		return inmem.NewStateWithOptions(options...)(namespace)
	}))

	namespaces, types := registry.NewNamespaceRegistry(st), registry.NewResourceRegistry(st)
	if err := namespaces.RegisterDefault(ctx); err != nil {
		return nil, err
	}
	if err := types.RegisterDefault(ctx); err != nil {
		return nil, err
	}
	for _, res := range catalogue {
		md := res.Metadata()
		// Types share namespaces, and one type may have several handles.
		if err := namespaces.Register(ctx, md.Namespace(), ""); err != nil && !state.IsConflictError(err) {
			return nil, fmt.Errorf("register namespace %s: %w", md.Namespace(), err)
		}
		if err := types.Register(ctx, withSensitivity{res}); err != nil && !state.IsConflictError(err) {
			return nil, fmt.Errorf("register type %s: %w", md.Type(), err)
		}
	}

	// The first read loads the backing store; no later one can fail.
	if _, err := st.List(ctx, APIServerConfig.Pointer()); err != nil {
		return nil, fmt.Errorf("load stored resources: %w", err)
	}
	return st, nil
}

// withSensitivity marks a type's definition as sensitive if it is in alsoSensitive.
type withSensitivity struct{ meta.ResourceWithRD }

func (g withSensitivity) ResourceDefinition() meta.ResourceDefinitionSpec {
	definition := g.ResourceWithRD.ResourceDefinition()
	if alsoSensitive[definition.Type] {
		definition.Sensitivity = meta.Sensitive
	}
	return definition
}
