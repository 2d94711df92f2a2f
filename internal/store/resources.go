package store

import (
	"context"
	"fmt"

	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/cosi-project/runtime/pkg/state/impl/inmem"
	cosistore "github.com/cosi-project/runtime/pkg/state/impl/store"
	"github.com/siderolabs/talos/pkg/machinery/resources/k8s"
)

// durable are the resources whose versions are stamped on the control plane's
// pods. If a version started over with the agent, the pod would restart.
var durable = map[resource.Type]string{
	k8s.APIServerConfigType:         "config-" + k8s.APIServerID + ".pb",
	k8s.ControllerManagerConfigType: "config-" + k8s.ControllerManagerID + ".pb",
	k8s.SchedulerConfigType:         "config-" + k8s.SchedulerID + ".pb",
}

// Resources returns the backing store for the control plane's namespace.
func (s *Store) Resources() inmem.BackingStore { return backing{s} }

type backing struct{ store *Store }

func (b backing) Load(_ context.Context, add inmem.LoadHandler) error {
	for typ, name := range durable {
		var res resource.Resource
		data, err := b.store.ReadValid(name, func(data []byte) (err error) {
			res, err = cosistore.ProtobufMarshaler{}.UnmarshalResource(data)
			if err == nil && res.Metadata().Type() != typ {
				return fmt.Errorf("it holds a %s", res.Metadata().Type())
			}
			return err
		})
		if err != nil {
			return err
		}
		if data == nil {
			continue
		}
		if err := add(typ, res); err != nil {
			return err
		}
	}
	return nil
}

func (b backing) Put(_ context.Context, typ resource.Type, res resource.Resource) error {
	name, ok := durable[typ]
	if !ok {
		return nil
	}
	data, err := cosistore.ProtobufMarshaler{}.MarshalResource(res)
	if err != nil {
		return err
	}
	return b.store.Write(name, data)
}

func (b backing) Destroy(_ context.Context, typ resource.Type, _ resource.Pointer) error {
	if name, ok := durable[typ]; ok {
		return b.store.Remove(name)
	}
	return nil
}
