package config

import (
	"bytes"
	"encoding/base64"
	"errors"
	"slices"

	"github.com/siderolabs/crypto/x509"
	"go.yaml.in/yaml/v4"
)

// nextCAs are the CAs that replace those of the secrets. One that is nil stays as it is. They are
// stored with the secrets, so that a rotation that was cut off can go on.
type nextCAs struct {
	Talos      *x509.PEMEncodedCertificateAndKey `yaml:"os,omitempty"`
	Kubernetes *x509.PEMEncodedCertificateAndKey `yaml:"k8s,omitempty"`
}

// Rotating reports whether a rotation has begun, and has not replaced the CAs yet.
func (s *Secrets) Rotating() bool { return s.RotatesTalos() || s.RotatesKubernetes() }

// RotatesTalos reports whether the rotation replaces the Talos API's CA.
func (s *Secrets) RotatesTalos() bool { return s.next.Talos != nil }

// RotatesKubernetes reports whether the rotation replaces the Kubernetes API's CA.
func (s *Secrets) RotatesKubernetes() bool { return s.next.Kubernetes != nil }

// BeginRotation returns the secrets with new CAs beside their own.
func (s *Secrets) BeginRotation(talos, kubernetes bool) (*Secrets, error) {
	fresh, err := NewSecrets()
	if err != nil {
		return nil, err
	}
	begun := &Secrets{bundle: s.bundle}
	if talos {
		begun.next.Talos = fresh.bundle.Certs.OS
	}
	if kubernetes {
		begun.next.Kubernetes = fresh.bundle.Certs.K8s
	}
	return begun, nil
}

// Rotated returns the secrets with the new CAs in place of their own.
func (s *Secrets) Rotated() *Secrets {
	bundle, certs := *s.bundle, *s.bundle.Certs
	if s.RotatesTalos() {
		certs.OS = s.next.Talos
	}
	if s.RotatesKubernetes() {
		certs.K8s = s.next.Kubernetes
	}
	bundle.Certs = &certs
	return &Secrets{bundle: &bundle}
}

// RotationStep is how far a node has come from an old CA to a new one. Every node must finish a
// step before any begins the next.
type RotationStep int

// The steps, in their order.
const (
	AcceptNew RotationStep = iota
	IssueFromNew
	DropOld
)

// AtRotationStep returns the text with its CAs at a step of the secrets' rotation. A config that
// already issues from a new CA does not go back. Other accepted CAs stay.
func (c *Config) AtRotationStep(s *Secrets, step RotationStep) ([]byte, error) {
	roots, err := ParseYAML(c.Text)
	if err != nil {
		return nil, err
	}
	find := func(kind string) *yaml.Node {
		if at := slices.IndexFunc(roots, func(root *yaml.Node) bool { return scalarAt(root, "kind") == kind }); at >= 0 {
			return roots[at]
		}
		return nil
	}
	main := orZero(find(""))
	if s.RotatesTalos() {
		err = rotate(c.Model.Machine, s.bundle.Certs.OS, s.next.Talos, step).writeFields(valueAt(&main, "machine"))
	}
	if s.RotatesKubernetes() {
		next := rotate(c.Model.Cluster.Trust, s.bundle.Certs.K8s, s.next.Kubernetes, step)
		if document := find("KubeAPIServerCAConfig"); document != nil {
			err = errors.Join(err, next.writeDocument(document))
		} else {
			err = errors.Join(err, next.writeFields(valueAt(&main, "cluster")))
		}
	}
	var text bytes.Buffer
	encoder := yaml.NewEncoder(&text)
	for _, root := range roots {
		err = errors.Join(err, encoder.Encode(root))
	}
	err = errors.Join(err, encoder.Close())
	return text.Bytes(), err
}

// cas are the CAs of one API as a config lists them: accepted does not repeat issuing, which may be nil.
type cas struct {
	issuing  *x509.PEMEncodedCertificateAndKey
	accepted [][]byte
}

func rotate(current Trust, old, next *x509.PEMEncodedCertificateAndKey, step RotationStep) cas {
	var result cas
	if current.CA != nil {
		issuer := next
		if step == AcceptNew && !samePEM(current.CA.Crt, next.Crt) {
			issuer = old
		}
		if result.issuing = (&x509.PEMEncodedCertificateAndKey{Crt: issuer.Crt}); len(current.CA.Key) > 0 {
			result.issuing.Key = issuer.Key
		}
	}
	for _, other := range current.AcceptedCAs {
		if !samePEM(other.Crt, old.Crt) && !samePEM(other.Crt, next.Crt) {
			result.accepted = append(result.accepted, other.Crt)
		}
	}
	if step != DropOld {
		result.accepted = append(result.accepted, old.Crt)
	}
	result.accepted = slices.DeleteFunc(append(result.accepted, next.Crt), func(ca []byte) bool { return result.issuing != nil && samePEM(ca, result.issuing.Crt) })
	return result
}

func samePEM(a, b []byte) bool { return bytes.Equal(bytes.TrimSpace(a), bytes.TrimSpace(b)) }

// writeFields sets ca and acceptedCAs of the section machine or cluster.
func (c cas) writeFields(section *yaml.Node) error {
	var accepted []map[string]string
	for _, ca := range c.accepted {
		accepted = append(accepted, map[string]string{"crt": base64.StdEncoding.EncodeToString(ca)})
	}
	return errors.Join(setValue(section, "ca", c.issuing, c.issuing != nil), setValue(section, "acceptedCAs", accepted, accepted != nil))
}

// writeDocument sets the fields of a KubeAPIServerCAConfig.
func (c cas) writeDocument(document *yaml.Node) error {
	var accepted []string
	for _, ca := range c.accepted {
		accepted = append(accepted, string(ca))
	}
	issuing := map[string]string{}
	if c.issuing != nil {
		if issuing["cert"] = string(c.issuing.Crt); len(c.issuing.Key) > 0 {
			issuing["key"] = string(c.issuing.Key)
		}
	}
	return errors.Join(setValue(document, "issuingCA", issuing, c.issuing != nil), setValue(document, "acceptedCAs", accepted, accepted != nil))
}

// setValue replaces the value of a mapping's key in its place, or removes the key. A patch could do neither to a list.
func setValue[T any](mapping *yaml.Node, key string, value T, present bool) error {
	if mapping == nil {
		return errors.New("the config has no section for its CA")
	}
	var entry []*yaml.Node
	if present {
		entry = []*yaml.Node{{Kind: yaml.ScalarNode, Value: key}, {}}
		if err := entry[1].Encode(value); err != nil {
			return err
		}
	}
	for i := 0; i < len(mapping.Content); i += 2 {
		if mapping.Content[i].Value == key {
			mapping.Content = slices.Replace(mapping.Content, i, i+2, entry...)
			return nil
		}
	}
	mapping.Content = append(mapping.Content, entry...)
	return nil
}
