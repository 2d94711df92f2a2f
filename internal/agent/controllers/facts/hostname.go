package facts

import (
	"errors"
	"os"

	"github.com/tholepin/thole/internal/config"
	"github.com/tholepin/thole/internal/host/store"
)

// hostnameEntry pins the host's name once the node has a config, because DHCP
// or cloud-init may rename the host, and a Node cannot be renamed.
const hostnameEntry store.Entry[pinnedName] = "hostname"

type pinnedName string

// Validate implements store.Validator.
func (name pinnedName) Validate() error {
	if name == "" {
		return errors.New("the host name is empty")
	}
	return nil
}

// hostname returns the pinned name, and pins one if there is a config. A lost pin is restored from
// the name under which the node last ran.
func (s Source) hostname(model *config.Model) (string, error) {
	pinned, err := hostnameEntry.Load(s.Store)
	if err != nil {
		return "", err
	}
	if pinned != nil {
		return string(*pinned), nil
	}
	var name string
	// If the config sets the node's name, the last name came from there and is not the host's.
	if model == nil || model.Hostname == "" {
		name = s.LastName()
	}
	if name == "" {
		if name, err = os.Hostname(); err != nil {
			return "", err
		}
	}
	if model == nil || name == "" {
		return name, nil
	}
	return name, hostnameEntry.Save(s.Store, pinnedName(name))
}
