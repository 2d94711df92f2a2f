package resources

import "github.com/cosi-project/runtime/pkg/resource/meta"

// SharedAddresses are the virtual IPs for which this control plane is a candidate, by address.
var SharedAddresses = own[SharedAddress]("SharedAddresses", meta.NonSensitive, [2]string{"Link", "link"}, [2]string{"Held", "held"})

// SharedAddress is a virtual IP, which one control plane at a time holds.
type SharedAddress struct {
	Link string `yaml:"link"`
	Held bool   `yaml:"held"`
}
