package api

import (
	"strings"
	"testing"

	"github.com/siderolabs/talos/pkg/machinery/api/common"
	"github.com/siderolabs/talos/pkg/machinery/api/machine"
	"github.com/siderolabs/talos/pkg/machinery/role"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"

	"github.com/tholepin/thole/internal/host/images"
)

//nolint:staticcheck // They are the calls that talosctl 1.12 makes.
func TestBadImageRequestsAreRefused(t *testing.T) {
	client := startControlPlane(t, Node{}).as(role.Operator)
	_, err := drain(client.ImageList(callContext(t), &machine.ImageListRequest{}))
	assertCode(t, codes.InvalidArgument, err)
	_, err = client.ImagePull(callContext(t), &machine.ImagePullRequest{Namespace: common.ContainerdNamespace_NS_CRI, Reference: "Not A Name"})
	assertCode(t, codes.InvalidArgument, err)
}

func TestTheImageServiceRefusesBadRequests(t *testing.T) {
	n := startControlPlane(t, Node{})
	client := machine.NewImageServiceClient(n.connect(role.Admin))
	cri := &common.ContainerdInstance{Namespace: common.ContainerdNamespace_NS_CRI}

	_, err := drain(client.List(callContext(t), &machine.ImageServiceListRequest{}))
	assertCode(t, codes.InvalidArgument, err)
	_, err = drain(client.Pull(callContext(t), &machine.ImageServicePullRequest{Containerd: cri, ImageRef: "Not A Name"}))
	assertCode(t, codes.InvalidArgument, err)
	_, err = client.Remove(callContext(t), &machine.ImageServiceRemoveRequest{ImageRef: "app"})
	assertCode(t, codes.InvalidArgument, err)
	upload, err := client.Import(callContext(t))
	require.NoError(t, err)
	_, err = upload.CloseAndRecv()
	assertCode(t, codes.InvalidArgument, err)

	_, err = client.Verify(callContext(t), &machine.ImageServiceVerifyRequest{ImageRef: "app"})
	assertCode(t, codes.Unimplemented, err)
	_, err = client.Verify(callContext(t, "nodes", n.ip), &machine.ImageServiceVerifyRequest{ImageRef: "app"})
	assert.ErrorContains(t, err, "one node at a time")
}

func TestPlanRemoval(t *testing.T) {
	const (
		app, appID, appDigest = "docker.io/library/app:latest", "sha256:a1", "docker.io/library/app@sha256:a2"
		proxy, proxyID, alias = "example.org/proxy:1", "sha256:b1", "example.org/alias:1"
		dns                   = "registry.k8s.io/coredns/coredns:v1"
	)
	stored := []images.Image{
		{Name: app, Digest: "a"}, {Name: appID, Digest: "a"}, {Name: appDigest, Digest: "a"},
		{Name: proxy, Digest: "b"}, {Name: proxyID, Digest: "b"}, {Name: alias, Digest: "b"},
		{Name: dns, Digest: "c", Labels: map[string]string{"io.cri-containerd.pinned": "pinned"}},
	}
	uses := func(name string) imageNeeds { return imageNeeds{reasons: map[string]string{name: "in use"}} }
	for about, c := range map[string]struct {
		name    string
		needs   imageNeeds
		removed []string
		refusal string
	}{
		"the last tag takes the other names with it": {name: "app", removed: []string{app, appID, appDigest}},
		"an ID takes every tag":                      {name: proxyID, removed: []string{proxy, proxyID, alias}},
		"another tag of a needed image":              {name: alias, needs: uses(proxy), removed: []string{alias}},
		"a needed tag":                               {name: proxy, needs: uses(proxy), refusal: "in use"},
		"the ID of a needed tag":                     {name: proxyID, needs: uses(proxy), refusal: "in use"},
		"the last tag of a needed ID":                {name: app, needs: uses(appID), refusal: "in use"},
		"a bundle's image that nothing needs":        {name: dns, removed: []string{dns}},
		"a bundle's CoreDNS on a worker":             {name: dns, needs: imageNeeds{worker: true}, refusal: "CoreDNS"},
		"a bundle's image during a change":           {name: dns, needs: imageNeeds{changing: true}, refusal: "config change"},
		"a pulled image during a change":             {name: alias, needs: imageNeeds{changing: true}, removed: []string{alias}},
		"an unknown name":                            {name: "app:2", refusal: "NotFound"},
	} {
		planned, err := planRemoval(c.name, stored, c.needs)
		var names []string
		for _, image := range planned {
			names = append(names, image.Name)
		}
		assert.Equal(t, c.removed, names, about)
		assert.Equal(t, c.refusal != "", err != nil && strings.Contains(err.Error(), c.refusal), "%s: %v", about, err)
	}
}
