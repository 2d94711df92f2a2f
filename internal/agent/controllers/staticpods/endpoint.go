package staticpods

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"os"
	"strings"

	kubelet "k8s.io/kubelet/config/v1beta1"
	"sigs.k8s.io/yaml"

	"github.com/tholepin/thole/internal/host/store"
	"github.com/tholepin/thole/internal/paths"
)

// Endpoint is the address and token of the static pod server. It is chosen once, because the
// kubelet is configured with it, and hashes the URL into the UID of a pod that has none.
type Endpoint struct {
	Address netip.AddrPort `json:"address"`
	Token   string         `json:"token"`
}

// Validate implements store.Validator.
func (e Endpoint) Validate() error {
	if !e.Address.Addr().IsLoopback() || e.Address.Port() < firstPort || e.Address.Port() > lastPort || e.Token == "" {
		return errors.New("the static pod server needs one of its ports on loopback, and a token")
	}
	return nil
}

// The server uses a port that only root can bind, because whoever binds it while the agent is down
// can make the kubelet run any pod.
const firstPort, lastPort = 1001, 1020

const endpointEntry store.Entry[Endpoint] = "static-pod-server"

// ChooseEndpoint returns the stored endpoint. If none is stored, it takes the one in the kubelet's
// config, so that nothing restarts, or else a free port.
func ChooseEndpoint(ctx context.Context, disk *store.Store) (Endpoint, error) {
	return endpointEntry.Once(disk, func() (Endpoint, error) {
		settings, _ := os.ReadFile(paths.KubeletConfig + "/kubelet.yaml") // An unreadable file fails to parse below.
		given, err := kubeletEndpoint(settings)
		if err == nil {
			return given, nil
		}
		for port := uint16(firstPort); port <= lastPort; port++ {
			address := netip.AddrPortFrom(netip.MustParseAddr("127.0.0.1"), port)
			var listener net.Listener
			if listener, err = listen(ctx, address); err == nil {
				return Endpoint{Address: address, Token: rand.Text()}, listener.Close()
			}
		}
		return Endpoint{}, fmt.Errorf("find a port from %d to %d for the static pod server: %w", firstPort, lastPort, err)
	})
}

// kubeletEndpoint returns the endpoint in a kubelet's config file.
func kubeletEndpoint(text []byte) (Endpoint, error) {
	var settings kubelet.KubeletConfiguration
	if err := yaml.Unmarshal(text, &settings); err != nil {
		return Endpoint{}, err
	}
	server, err := url.Parse(settings.StaticPodURL)
	if err != nil {
		return Endpoint{}, err
	}
	address, err := netip.ParseAddrPort(server.Host)
	if err != nil {
		return Endpoint{}, err
	}
	endpoint := Endpoint{Address: address, Token: strings.TrimPrefix(http.Header(settings.StaticPodURLHeader).Get("Authorization"), "Bearer ")}
	return endpoint, endpoint.Validate()
}
