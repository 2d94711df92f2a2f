package resources

import (
	"context"
	"fmt"

	"github.com/cosi-project/runtime/pkg/state"
)

// Fetch reads a resource from a node's API. Unlike Get, it reports a failure.
func Fetch[S any](ctx context.Context, node state.CoreState, handle Single[S]) (*S, error) {
	res, err := node.Get(ctx, handle.Pointer())
	if err != nil {
		return nil, err
	}
	if spec := SpecOf[S](res); spec != nil {
		return spec, nil
	}
	return nil, fmt.Errorf("cannot decode %s", res.Metadata())
}

// FetchAll is Fetch for all resources of a kind.
func FetchAll[S any](ctx context.Context, node state.CoreState, kind Kind[S]) ([]Item[S], error) {
	found, err := node.List(ctx, kind.Pointer())
	var items []Item[S]
	for _, res := range found.Items {
		spec := SpecOf[S](res)
		if spec == nil {
			return nil, fmt.Errorf("cannot decode %s", res.Metadata())
		}
		items = append(items, Item[S]{ID: res.Metadata().ID(), Spec: spec})
	}
	return items, err
}
