package config

import (
	"fmt"
	"reflect"

	accessors "github.com/siderolabs/talos/pkg/machinery/config/config"
	"github.com/siderolabs/talos/pkg/machinery/config/configloader"
	"github.com/siderolabs/talos/pkg/machinery/config/types/v1alpha1"
	"go.yaml.in/yaml/v4"
)

// header is what every document but the main one starts with.
type header struct {
	APIVersion string `yaml:"apiVersion"`
	Kind       string `yaml:"kind"`
}

// namedHeader starts a document of a kind that a config can have several of.
type namedHeader struct {
	APIVersion string `yaml:"apiVersion"`
	Kind       string `yaml:"kind"`
	Name       string `yaml:"name"`
}

// machineryDocument returns an empty document of a kind that machinery knows, or nil.
// Machinery's registry of kinds is private, so it decodes an empty document of that kind.
func machineryDocument(kind string) accessors.Document {
	if kind == "" {
		return new(v1alpha1.Config)
	}
	probe, err := yaml.Marshal(header{APIVersion: "v1alpha1", Kind: kind})
	if err != nil {
		return nil
	}
	provider, err := configloader.NewFromBytes(probe)
	if err != nil {
		return nil
	}
	return provider.Documents()[0]
}

// documentType returns the Go type of a kind of document, or nil if there is no such kind.
func documentType(kind string) reflect.Type {
	if create := newKinds[kind]; create != nil {
		return reflect.TypeOf(create())
	}
	if known := machineryDocument(kind); known != nil {
		return reflect.TypeOf(known)
	}
	if hostFields[kind] != "" {
		return reflect.TypeFor[header]()
	}
	return nil
}

// decoded are the documents of a config.
type decoded struct {
	main *v1alpha1.Config
	// known are the documents that machinery has a type for, with the main one.
	known []accessors.Document
	added []placedDocument
}

// decode gives each document that inspect has found its Go type.
func (l layout) decode() (decoded, error) {
	var all decoded
	for _, doc := range l.documents {
		if create := newKinds[doc.kind]; create != nil {
			added := placedDocument{newDocument: create(), place: doc}
			if err := doc.decodeInto(added.newDocument); err != nil {
				return decoded{}, err
			}
			all.added = append(all.added, added)
			continue
		}
		known := machineryDocument(doc.kind)
		// Machinery would judge what is left to the host by the rules of an older Talos.
		if known == nil || l.oldestTalos() > machineryTalos && treatmentOf(doc.kind).class == leftToHost {
			continue
		}
		if err := doc.decodeInto(known); err != nil {
			return decoded{}, err
		}
		if main, ok := known.(*v1alpha1.Config); ok {
			all.main = main
		}
		all.known = append(all.known, known)
	}
	return all, nil
}

// decodeInto drops the decoder's error, which quotes values. inspect says what is wrong.
func (d document) decodeInto(target any) error {
	if d.root.Decode(target) != nil {
		return fmt.Errorf("the document on line %d has a value of the wrong type", d.line)
	}
	return nil
}
