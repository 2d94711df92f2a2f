// Package resources is the catalogue of the node's state, which is kept in COSI, the
// resource store and controller runtime that Talos uses. It has Talos's resource types
// wherever one exists, and Thole's own for the rest.
//
// Each entry is a typed handle that controllers declare, read and write. A spec is
// never changed in place: it is read, or replaced whole. Every type that is in the
// catalogue is served by the API, so one that can contain a secret must be marked
// sensitive.
package resources

import (
	"context"
	"fmt"

	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/cosi-project/runtime/pkg/resource/meta"
	"github.com/cosi-project/runtime/pkg/state"
)

// Ref names what a controller reads or writes: one resource, or with an empty
// ID all of a kind.
type Ref interface {
	Pointer() resource.Metadata
}

// Reader looks at the node's state. Its methods cannot fail, because that state
// is in memory.
type Reader interface {
	Lookup(resource.Pointer) (resource.Resource, bool)
	All(resource.Kind) []resource.Resource
}

// Writer changes the state. Its methods return no error: an implementation collects
// errors, and reports them later.
type Writer interface {
	Put(resource.Resource)
	Remove(resource.Pointer)
}

// Typed is a resource whose spec is an S.
type Typed[S any] interface {
	meta.ResourceWithRD
	TypedSpec() *S
}

// Kind is the handle for all resources of one type in one namespace.
type Kind[S any] struct {
	empty func(resource.ID) Typed[S]
}

// Item is a resource's spec with its ID.
type Item[S any] struct {
	ID   resource.ID
	Spec *S
}

// Pointer implements Ref.
func (k Kind[S]) Pointer() resource.Metadata { return k.ID("").Pointer() }

// ID returns the handle for one resource of the kind.
func (k Kind[S]) ID(id resource.ID) Single[S] { return Single[S]{kind: k, id: id} }

// List returns every resource of the kind, sorted by ID.
func (k Kind[S]) List(r Reader) []Item[S] {
	var items []Item[S]
	for _, res := range r.All(k.Pointer()) {
		items = append(items, Item[S]{ID: res.Metadata().ID(), Spec: SpecOf[S](res)})
	}
	return items
}

// Single is the handle for one resource.
type Single[S any] struct {
	kind Kind[S]
	id   resource.ID
}

// Pointer implements Ref.
func (s Single[S]) Pointer() resource.Metadata { return *s.kind.empty(s.id).Metadata() }

// Get returns the spec, or nil if the resource does not exist.
func (s Single[S]) Get(r Reader) *S {
	res, ok := r.Lookup(s.Pointer())
	if !ok {
		return nil
	}
	return SpecOf[S](res)
}

// Version returns the resource's version, or "" if it does not exist.
func (s Single[S]) Version(r Reader) string {
	res, ok := r.Lookup(s.Pointer())
	if !ok {
		return ""
	}
	return res.Metadata().Version().String()
}

// New returns the resource with the given spec.
func (s Single[S]) New(spec S) resource.Resource {
	res := s.kind.empty(s.id)
	*res.TypedSpec() = spec
	return res
}

// Put creates or replaces the resource.
func (s Single[S]) Put(w Writer, spec S) { w.Put(s.New(spec)) }

// Remove deletes the resource, if it exists.
func (s Single[S]) Remove(w Writer) { w.Remove(s.Pointer()) }

// SpecOf returns the spec of a resource, or nil if it is of another type.
func SpecOf[S any](res resource.Resource) *S {
	if typed, ok := res.(Typed[S]); ok {
		return typed.TypedSpec()
	}
	return nil
}

// Source is the reading half of a COSI state or controller runtime.
type Source interface {
	Get(context.Context, resource.Pointer, ...state.GetOption) (resource.Resource, error)
	List(context.Context, resource.Kind, ...state.ListOption) (resource.List, error)
}

// View is the Reader of an in-memory state. Such a state fails only on a read that a
// controller did not declare as an input. That is a bug, and answering "absent" could
// tear something down, so View panics.
type View struct{ Source Source }

// Lookup implements Reader.
func (v View) Lookup(ptr resource.Pointer) (resource.Resource, bool) {
	res, err := v.Source.Get(context.Background(), ptr)
	if state.IsNotFoundError(err) {
		return nil, false
	}
	if err != nil {
		panic(fmt.Errorf("read %s %q: %w", ptr.Type(), ptr.ID(), err))
	}
	return res, true
}

// All implements Reader.
func (v View) All(kind resource.Kind) []resource.Resource {
	list, err := v.Source.List(context.Background(), kind)
	if err != nil {
		panic(fmt.Errorf("list %s: %w", kind.Type(), err))
	}
	return list.Items
}
