package resources

import "github.com/cosi-project/runtime/pkg/resource/meta"

// How the Cluster API provider calls a host of its pool, on the port of the Talos API.
const (
	// PoolServerName is the TLS server name that selects the pool's credential.
	PoolServerName = "pool.thole.dev"
	// PoolClaimKey is the metadata key with the ID of the claim that a call acts for.
	PoolClaimKey = "thole-claim"
)

// PoolClaim exists from just before a pool gives this host a config until a release has cleaned it.
var PoolClaim = own[Claim]("PoolClaims", meta.NonSensitive, [2]string{"Claim", "id"}, [2]string{"Leftovers", "leftovers"}).ID("host")

// Claim is one machine's use of a host.
type Claim struct {
	ID string `json:"id" yaml:"id"`
	// CNIFiles are those that the host had before. A release deletes the others.
	CNIFiles []string `json:"cniFiles,omitempty" yaml:"cniFiles,omitempty"`
	// Leftovers is set once the host has been reset, and says why the cluster's data is still on it.
	Leftovers string `json:"leftovers,omitempty" yaml:"leftovers,omitempty"`
}

// ProviderID returns that of the Node of this claim, given the host's. A Node that is left over from
// an earlier claim must not be taken for it.
func (c Claim) ProviderID(host string) string { return host + "/" + c.ID }

// PoolHost exists on a host that is registered for a pool.
var PoolHost = own[PoolHostStatus]("PoolHosts", meta.NonSensitive,
	[2]string{"Provider ID", "providerID"}, [2]string{"Configured", "configured"}, [2]string{"Problems", "problems"}).ID("host")

// PoolHostStatus is what a pool knows of a host.
type PoolHostStatus struct {
	ProviderID string `yaml:"providerID"`
	Configured bool   `yaml:"configured"`
	// Hostname is also the name of a configured control plane's etcd member.
	Hostname    string `yaml:"hostname"`
	CPUs        int32  `yaml:"cpus"`
	MemoryBytes int64  `yaml:"memoryBytes"`
	// Problems keep a host without a config from being used: the errors of "thole doctor", and old data.
	Problems []string `yaml:"problems,omitempty"`
}
