package resources

import "github.com/cosi-project/runtime/pkg/resource/meta"

// PolicyEnforcement exists once the node knows whether to enforce NetworkPolicies, and if so has a filter.
var PolicyEnforcement = own[Enforcement]("PolicyEnforcements", meta.NonSensitive, [2]string{"On", "enforced"}).ID("pod-network")

// Enforcement says whether the built-in pod network enforces NetworkPolicies on this node.
type Enforcement struct {
	On bool `yaml:"enforced"`
}

// PoliciesOffDiagnostic is the ID of the Diagnostic for NetworkPolicies that nothing enforces. It
// does not fail the health checks, as many charts bring policies that their users never asked for.
const PoliciesOffDiagnostic = "network-policies-off"
