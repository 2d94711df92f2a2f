package render_test

import (
	"testing"

	"github.com/siderolabs/talos/pkg/machinery/config/machine"
	"github.com/stretchr/testify/assert"

	"github.com/tholepin/thole/internal/render"
	"github.com/tholepin/thole/internal/testutil/testconfig"
)

func TestLeadersReachEveryAPIServer(t *testing.T) {
	for _, component := range plan(t).Components[1:] {
		assert.Contains(t, kubeconfigOf(t, component), "server: https://127.0.0.1:7445\n")
	}
}

func TestTheUsersLeaseTimesTakePrecedence(t *testing.T) {
	for args, want := range map[string][2]string{
		`{v: "2"}`:                           {"2m10s", "2m0s"},
		`{leader_elect_lease_duration: 15s}`: {"15s", ""},
		`{leader-elect-renew-deadline: 5s}`:  {"", "5s"},
	} {
		node := testconfig.Node(t, machine.TypeControlPlane, "cluster: {controllerManager: {extraArgs: "+args+"}}")
		manager, _ := render.ControllerManager(node.ControllerManagerConfig(), node.Secrets(), render.SingleControlPlaneLease)
		flags := manager.Pod.Spec.Containers[0].Command
		assert.Equal(t, want, [2]string{render.FlagValue(flags, "leader-elect-lease-duration"), render.FlagValue(flags, "leader-elect-renew-deadline")}, args)
	}
}
