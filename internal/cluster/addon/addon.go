// Package addon has the table of add-ons, and makes the config patches that install them.
//
// An add-on is a pinned upstream program. Its patch is an inline manifest like any other, so no
// node knows of add-ons, and a user can read and change all of it. The same choice always gives
// the same patch, which has no secret.
package addon

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
)

// The names of the add-ons.
const (
	Storage      = "storage"
	LoadBalancer = "loadbalancer"
	Metrics      = "metrics"
	Ingress      = "ingress"
)

// Label has, on each of an add-on's long-running pods, the add-on's name.
const Label = "thole.dev/addon"

// Addon is one row of the table.
type Addon struct {
	Name     string
	Upstream string
	Gives    string
	// Images are all that it runs. The first one's version is the add-on's.
	Images []Image
}

// Image is an upstream image, and how to assemble one in its place.
type Image struct {
	Repository, Tag string
	// Program is the file's name in a folder of binaries, and Path is where the image has it.
	Program, Path string
	// VersionArg makes the program print its version. It is empty if nothing does.
	VersionArg string
}

// Name returns the image's full name.
func (i Image) Name() string { return i.Repository + ":" + i.Tag }

// All is the table. The Makefile reads the tags from it.
var All = []Addon{
	{Name: Storage, Upstream: "local-path-provisioner", Gives: "the default StorageClass, whose volumes are folders on a node", Images: []Image{
		{Repository: "docker.io/rancher/local-path-provisioner", Tag: "v0.0.37", Program: "local-path-provisioner", Path: "/usr/bin/local-path-provisioner", VersionArg: "--version"},
		{Repository: "docker.io/library/busybox", Tag: "1.37.0", Program: "busybox", Path: "/bin/busybox", VersionArg: "--help"},
	}},
	{Name: LoadBalancer, Upstream: "MetalLB", Gives: "addresses for Services of the type LoadBalancer", Images: []Image{
		{Repository: "quay.io/metallb/controller", Tag: "v0.16.2", Program: "metallb-controller", Path: "/controller"},
		{Repository: "quay.io/metallb/speaker", Tag: "v0.16.2", Program: "metallb-speaker", Path: "/speaker"},
	}},
	{Name: Metrics, Upstream: "metrics-server", Gives: "'kubectl top', and the figures that autoscalers read", Images: []Image{
		{Repository: "registry.k8s.io/metrics-server/metrics-server", Tag: "v0.8.1", Program: "metrics-server", Path: "/metrics-server", VersionArg: "--version"},
	}},
	{Name: Ingress, Upstream: "Traefik", Gives: "the default IngressClass, and a controller for the Gateway API", Images: []Image{
		{Repository: "docker.io/library/traefik", Tag: "v3.7.1", Program: "traefik", Path: "/usr/local/bin/traefik", VersionArg: "version"},
	}},
}

// ManifestName is the name of the add-on's item in cluster.inlineManifests.
func (a Addon) ManifestName() string { return "thole-addon-" + a.Name }

// Choice is an add-on that a user has asked for.
type Choice struct {
	Addon
	// Addresses are those that the load balancer gives out.
	Addresses []Range
}

// Choices has each add-on at most once, in the order of the table.
type Choices []Choice

// Parse reads add-ons, each given as NAME or as loadbalancer=RANGE[,RANGE...].
func Parse(texts ...string) (choices Choices, err error) {
	for _, text := range texts {
		if choices, err = choices.With(text); err != nil {
			return nil, err
		}
	}
	return choices, nil
}

// With returns the choices and one more, given as for Parse.
func (c Choices) With(text string) (Choices, error) {
	name, ranges, hasRanges := strings.Cut(text, "=")
	switch {
	case position(name) < 0:
		return c, fmt.Errorf("there is no add-on %q; there are %s", name, strings.Join(names(), ", "))
	case c.Find(name) != nil:
		return c, fmt.Errorf("the add-on %s is named twice", name)
	case hasRanges && name != LoadBalancer:
		return c, fmt.Errorf("the add-on %s takes no value; only %s does", name, LoadBalancer)
	}
	choice := Choice{Addon: All[position(name)]}
	if hasRanges {
		for given := range strings.SplitSeq(ranges, ",") {
			addresses, err := parseRange(strings.TrimSpace(given))
			if err != nil {
				return c, fmt.Errorf("the add-on %s: %q %w", name, given, err)
			}
			if at := slices.IndexFunc(choice.Addresses, addresses.Overlaps); at >= 0 {
				return c, fmt.Errorf("the add-on %s: %s overlaps %s", name, addresses, choice.Addresses[at])
			}
			choice.Addresses = append(choice.Addresses, addresses)
		}
	}
	all := append(slices.Clone(c), choice)
	slices.SortFunc(all, func(a, b Choice) int { return position(a.Name) - position(b.Name) })
	return all, nil
}

// Find returns the choice of an add-on, or nil.
func (c Choices) Find(name string) *Choice {
	if at := slices.IndexFunc(c, func(choice Choice) bool { return choice.Name == name }); at >= 0 {
		return &c[at]
	}
	return nil
}

// Check refuses a load balancer that has no addresses, or that would take one of the given ones.
func (c Choices) Check(taken ...netip.Addr) error {
	balancer := c.Find(LoadBalancer)
	if balancer == nil {
		return nil
	}
	if len(balancer.Addresses) == 0 {
		return fmt.Errorf("the add-on %[1]s needs free addresses of the nodes' network, as in %[1]s=192.0.2.240-192.0.2.250", LoadBalancer)
	}
	for _, address := range taken {
		if at := slices.IndexFunc(balancer.Addresses, func(r Range) bool { return r.Contains(address) }); at >= 0 {
			return fmt.Errorf("the add-on %s: %s includes %s, which the cluster uses", LoadBalancer, balancer.Addresses[at], address)
		}
	}
	return nil
}

func position(name string) int {
	return slices.IndexFunc(All, func(a Addon) bool { return a.Name == name })
}

func names() (all []string) {
	for _, a := range All {
		all = append(all, a.Name)
	}
	return all
}
