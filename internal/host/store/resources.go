package store

import (
	"context"
	"fmt"
	"strconv"

	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/cosi-project/runtime/pkg/state/impl/inmem"
	cosistore "github.com/cosi-project/runtime/pkg/state/impl/store"
	"github.com/siderolabs/talos/pkg/machinery/resources/k8s"
)

// durable names the files of the resources whose versions are annotations on the
// control plane's pods. They are stored because a version that started again from 1
// with each agent would restart its pod.
var durable = map[resource.Type]string{
	k8s.APIServerConfigType:         "config-" + k8s.APIServerID + ".pb",
	k8s.ControllerManagerConfigType: "config-" + k8s.ControllerManagerID + ".pb",
	k8s.SchedulerConfigType:         "config-" + k8s.SchedulerID + ".pb",
}

// Resources returns the backing store for the control plane's namespace.
func (s *Store) Resources() inmem.BackingStore { return backing{s} }

type backing struct{ store *Store }

func (b backing) Load(_ context.Context, add inmem.LoadHandler) error {
	for typ := range durable {
		res, err := b.store.Resource(typ)
		if err != nil {
			return err
		}
		if res == nil {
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

// RestoreVersion recreates a lost Config resource, given the version in its running
// pod's annotation. It stores empty, a resource with no spec, one version earlier, so
// that the owner's first write reaches the pod's version and the pod does not restart.
func (s *Store) RestoreVersion(ctx context.Context, empty resource.Resource, owner string, stamped uint64) error {
	previous, err := resource.ParseVersion(strconv.FormatUint(stamped-1, 10))
	if err != nil {
		return err
	}
	md := empty.Metadata()
	md.SetVersion(previous)
	if err := md.SetOwner(owner); err != nil {
		return err
	}
	return backing{s}.Put(ctx, md.Type(), empty)
}

// Resource returns the stored resource of a type, or nil if there is none.
func (s *Store) Resource(typ resource.Type) (resource.Resource, error) {
	var res resource.Resource
	data, err := s.ReadValid(durable[typ], func(data []byte) (err error) {
		res, err = cosistore.ProtobufMarshaler{}.UnmarshalResource(data)
		if err == nil && res.Metadata().Type() != typ {
			return fmt.Errorf("it contains a %s", res.Metadata().Type())
		}
		return err
	})
	if data == nil {
		return nil, err
	}
	return res, nil
}
