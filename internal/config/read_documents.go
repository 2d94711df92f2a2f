package config

import (
	"encoding/pem"
	"fmt"
	"iter"
	"maps"
	"net/netip"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/siderolabs/crypto/x509"
	"github.com/siderolabs/talos/pkg/machinery/constants"
	"github.com/siderolabs/talos/pkg/machinery/resources/k8s"
	"k8s.io/client-go/util/keyutil"

	"github.com/tholepin/thole/internal/paths"
)

// This file reads what the documents of Talos 1.14 can say, and no field of the main document can.

// documents yields the config's documents of one type, with their places.
func documents[T newDocument](r reader) iter.Seq2[T, document] {
	return func(yield func(T, document) bool) {
		for _, doc := range r.added {
			if typed, ok := doc.newDocument.(T); ok && !yield(typed, doc.place) {
				return
			}
		}
	}
}

// first returns the config's first document of a type, or nil.
func first[T newDocument](r reader) (doc T) {
	for doc = range documents[T](r) {
		break
	}
	return doc
}

// cni returns the name of the CNI. Beside KubeNetworkConfig none is implied: a control plane
// has a document for flannel or runs none, and a worker's config cannot say.
func (r reader) cni() string {
	switch {
	case first[*flannelDocument](r) != nil:
		return constants.FlannelCNI
	case first[*networkDocument](r) == nil:
		return r.Cluster().Network().CNI().Name()
	case r.Machine().Type().IsControlPlane():
		return constants.NoneCNI
	default:
		return ClusterCNI
	}
}

// NetworkPoliciesManifest is the ConfigMap that turns NetworkPolicies on by existing. Unlike the
// config's field for that, which stands for it, talosctl 1.12 can read it in a config.
const (
	NetworkPoliciesName     = "thole-network-policies"
	NetworkPoliciesManifest = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: " + NetworkPoliciesName + ", namespace: kube-system}\n"
)

func (r reader) networkPolicies() bool {
	if document := first[*flannelDocument](r); document != nil {
		return document.NetworkPolicies
	}
	return r.cni() == constants.FlannelCNI && r.Cluster().Network().CNI().Flannel().KubeNetworkPoliciesEnabled()
}

// criDropIns returns the CRICustomizationConfig documents. They sort among the files as
// 20-customization.part does, and among each other by name.
func (r reader) criDropIns() []File {
	var dropIns []File
	for doc, place := range documents[*criDocument](r) {
		name := path.Dir(paths.RuntimeDropIns) + "/20-" + doc.Header.Name + " (document)"
		dropIns = append(dropIns, File{Field: r.locate(place, "content"), Path: name, Content: doc.Content})
	}
	return dropIns
}

func (r reader) externalManifests() []Manifest {
	var manifests []Manifest
	for doc, place := range documents[*externalManifestDocument](r) {
		manifests = append(manifests, Manifest{
			ExtraManifest: k8s.ExtraManifest{Name: doc.URL, URL: doc.URL, Priority: "99", ExtraHeaders: doc.Headers},
			Field:         r.locate(place, "url"),
			HeadersField:  r.locate(place, "headers"),
		})
	}
	return manifests
}

// locate returns a path for a field of a named document, which tells it from the others of its kind.
func (r reader) locate(place document, field string) string {
	unique := fmt.Sprintf("%s[%s].%s", place.kind, place.name, field)
	r.origins[unique] = origin{document: place, path: place.field(field)}
	return unique
}

// completeControlPlane adds to a Model whose old fields have been read.
func (r reader) completeControlPlane(model *Model) {
	cp := model.ControlPlane
	for doc, place := range documents[*encryptionDocument](r) {
		if cp.Encryption = doc.Config.Object; len(cp.Encryption) == 0 {
			r.Add(place.finding(true, "config", "is required"))
		}
	}
	cp.SecretboxKey, cp.AESCBCKey = firstSecret(cp.Encryption, "secretbox"), firstSecret(cp.Encryption, "aescbc")
	for doc, place := range documents[*aggregatorCADocument](r) {
		for i, ca := range doc.Accepted {
			r.certificate(place.field(fmt.Sprintf("acceptedCAs[%d]", i)), []byte(ca))
			cp.AcceptedAggregatorCAs = append(cp.AcceptedAggregatorCAs, &x509.PEMEncodedCertificate{Crt: []byte(ca)})
		}
	}
	for doc, place := range documents[*nodeDocument](r) {
		if _, labelled := doc.Labels[constants.LabelNodeRoleControlPlane]; !labelled && !model.Kubelet.SkipRegistration {
			cp.Unlabelled = true
			r.Add(place.finding(false, "labels", "lacks %s, by which health checks, discovery and the approval of certificates know a control plane; add it with an empty value",
				constants.LabelNodeRoleControlPlane))
		}
	}
	if doc := first[*proxyDocument](r); doc != nil {
		if cp.Proxy.Config = doc.Config.Object; doc.Resources != nil {
			cp.Proxy.Resources = resources(doc.Resources)
		}
	}
	server := first[*apiServerDocument](r)
	cp.NoStartupProbe = server != nil && isOff(server.StartupProbes)
	for doc, place := range documents[*authenticationDocument](r) {
		if server == nil {
			r.Add(place.finding(false, "", "has no effect: it counts only beside a KubeAPIServerConfig"))
		} else {
			cp.Authentication = doc.Configuration.Object
		}
	}
	r.serviceAccounts(model)
	r.nodeMaskSizes(model)
}

// serviceAccounts reads the issuers and audiences as the flags that say the same in the old form.
func (r reader) serviceAccounts(model *Model) {
	for doc, place := range documents[*serviceAccountDocument](r) {
		for i, key := range doc.Accepted.PublicKeys {
			block, _ := pem.Decode([]byte(key))
			if _, err := keyutil.ParsePublicKeysPEM([]byte(key)); err != nil || !strings.HasSuffix(block.Type, "PUBLIC KEY") {
				r.Add(place.finding(true, fmt.Sprintf("accepted.publicKeys[%d]", i), "must be a public key in PEM"))
			}
		}
		model.ControlPlane.AcceptedAccountKeys = doc.Accepted.PublicKeys

		args := &model.ControlPlane.APIServer.ExtraArgs
		issuers, audiences := append([]string{doc.Issuer.URL}, doc.Accepted.Issuers...), doc.Accepted.Audiences
		if len(audiences) == 0 {
			audiences = issuers[:1]
		}
		// Without the flags, the endpoint is both issuer and audience.
		endpoint := []string{model.Cluster.Endpoint.URL}
		if !slices.Equal(issuers, endpoint) {
			r.setFlag(args, "service-account-issuer", issuers, place, "issuer.issuerURL")
		}
		if !slices.Equal(issuers, endpoint) || !slices.Equal(audiences, endpoint) {
			r.setFlag(args, "api-audiences", []string{strings.Join(audiences, ",")}, place, "accepted.audiences")
		}
	}
}

// nodeMaskSizes reads the size of a node's pod subnet as the controller manager's flags.
func (r reader) nodeMaskSizes(model *Model) {
	for doc, place := range documents[*networkDocument](r) {
		for _, family := range []struct {
			name        string
			is4         bool
			size, usual uint8
		}{{"IPv4", true, doc.MaskSizeIPv4, 24}, {"IPv6", false, doc.MaskSizeIPv6, 64}} {
			// The controller manager exits on the flag of a family that the cluster lacks.
			inUse := slices.ContainsFunc(model.Network.PodSubnets, func(subnet netip.Prefix) bool { return subnet.Addr().Is4() == family.is4 })
			if inUse && family.size != 0 && family.size != family.usual {
				r.setFlag(&model.ControlPlane.ControllerManager.ExtraArgs, "node-cidr-mask-size-"+strings.ToLower(family.name),
					[]string{strconv.Itoa(int(family.size))}, place, "nodeCIDRMaskSize"+family.name)
			}
		}
	}
}

// setFlag gives a flag the value of a document's field, unless extraArgs has the flag, and wins.
func (r reader) setFlag(args *Args, flag string, values []string, place document, field string) {
	if _, given := (*args)[flag]; given {
		r.Add(place.finding(false, field, "has no effect: extraArgs sets --%s", flag))
		return
	}
	all := Args{flag: values}
	maps.Copy(all, *args)
	*args = all
}

// authorizers returns the API server's authorizers. The old form implies Node and RBAC; beside
// KubeAPIServerConfig they must be listed.
func (r reader) authorizers() []k8s.AuthorizationAuthorizersSpec {
	var all []k8s.AuthorizationAuthorizersSpec
	for _, given := range r.Cluster().APIServer().AuthorizationConfig() {
		all = append(all, k8s.AuthorizationAuthorizersSpec{Type: given.Type(), Name: given.Name(), Webhook: given.Webhook()})
	}
	has := func(typ string) bool {
		return slices.ContainsFunc(all, func(authorizer k8s.AuthorizationAuthorizersSpec) bool { return authorizer.Type == typ })
	}
	for position, typ := range []string{"Node", "RBAC"} {
		name := strings.ToLower(typ)
		switch {
		case has(typ):
		case first[*apiServerDocument](r) == nil:
			all = slices.Insert(all, position, k8s.AuthorizationAuthorizersSpec{Type: typ, Name: name})
		default:
			// A webhook may allow what the missing one would.
			r.Add(Finding{Refusal: !has("Webhook"), Field: "KubeAPIServerConfig", Message: fmt.Sprintf(
				"implies no authorizer, and the cluster's own programs need one of type %s; add the document '{apiVersion: v1alpha1, kind: KubeAuthorizerConfig, name: %s, type: %[1]s}'",
				typ, name)})
		}
	}
	return all
}
