//go:build e2e

package methods

import (
	"fmt"
	"io"
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tholepin/thole/internal/paths"
	"github.com/tholepin/thole/test/e2e/harness"
)

func (n node) testMetrics(t *testing.T) {
	running, address := processes(t.Context(), t, n.client(t)), n.ip+":9191"
	// A local cluster passes no flags on, so a script takes the binary's place in the node.
	n.shell(fmt.Sprintf(`cat >/var/with-metrics; chmod +x /var/with-metrics; mount --bind /var/with-metrics "$(readlink /proc/1/exe)"; kill -9 %d`, running["agent"].Pid)).
		With("#!/bin/sh\n" + `[ "$1" = agent ] && set -- "$@" --metrics-listen ` + address + "\n" + `exec /proc/1/exe "$@"` + "\n").Run(t)

	scraper := &http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
	expect := func(lines ...string) {
		harness.Eventually(t, func(t *assert.CollectT) {
			response, err := scraper.Get("http://" + address + "/metrics")
			require.NoError(t, err)
			defer response.Body.Close()
			text, err := io.ReadAll(response.Body)
			require.NoError(t, err)
			for _, line := range lines {
				assert.Contains(t, string(text), "\n"+line)
			}
		})
	}
	expect("thole_node_ready 1", `thole_service_restarts_total{service="kubelet"} 0`, "thole_etcd_snapshot_timestamp_seconds ",
		`thole_certificate_expiry_timestamp_seconds{certificate="`+paths.KubeletClientCert+`"} `)

	n.shell(fmt.Sprint("kill -9 ", running["kubelet"].Pid)).Run(t)
	expect(`thole_service_restarts_total{service="kubelet"} 1`, `thole_controller_errors_total{controller="kubelet"} `)
}
