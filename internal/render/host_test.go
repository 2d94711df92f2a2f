package render_test

import (
	"testing"

	"github.com/siderolabs/talos/pkg/machinery/config/machine"
	"github.com/stretchr/testify/assert"

	"github.com/tholepin/thole/internal/hostspec"
	"github.com/tholepin/thole/internal/paths"
	"github.com/tholepin/thole/internal/render"
	"github.com/tholepin/thole/internal/testutil/testconfig"
)

func TestTheAPICertificateHasAddressesThatAreOnNoLink(t *testing.T) {
	const endpoint = "cluster: {controlPlane: {endpoint: 'https://203.0.113.1:6443'}}"
	assert.Contains(t, testconfig.Node(t, machine.TypeControlPlane, endpoint).APINames(), "203.0.113.1")

	worker := testconfig.Node(t, machine.TypeWorker, endpoint)
	worker.Host.PublicAddress = "203.0.113.2"
	assert.Contains(t, worker.APINames(), "203.0.113.2")
	assert.NotContains(t, worker.APINames(), "203.0.113.1")
}

func TestInotifyLimitsAreRaisedOnlyOnTheNodesOwnKernel(t *testing.T) {
	node := testconfig.Node(t, machine.TypeWorker, "machine: {sysctls: {fs.inotify.max_user_watches: '9000'}}")
	setup, _ := node.HostSetup()
	assert.Equal(t, map[string]uint64{"/proc/sys/fs/inotify/max_user_instances": 8192}, setup.Minimums, "the config decides the other")

	node.Host.SharedKernel = true
	setup, _ = node.HostSetup()
	assert.Empty(t, setup.Minimums)
	assert.NotContains(t, setup.Settings, "/proc/sys/fs/inotify/max_user_watches")
}

func TestAnotherRuntimeKeepsItsRegistrySettings(t *testing.T) {
	node := testconfig.Node(t, machine.TypeWorker)
	settings := func() string {
		service, _ := node.Containerd(render.Runtime{})
		return string(service.Files.Files[len(service.Files.Files)-1].Content)
	}
	assert.Contains(t, settings(), render.RegistryHostsDir+":"+paths.UsualRegistryHosts)
	node.Host.OtherRuntime = "/usr/bin/containerd"
	assert.NotContains(t, settings(), "/etc/containerd")
}

func TestTheControlPlanesUsersAreNobodyElses(t *testing.T) {
	const lastDynamicUser, distrolessUser = 65519, 65532
	for _, user := range testconfig.Node(t, machine.TypeControlPlane).Secrets().Users.All() {
		assert.Greater(t, user, lastDynamicUser)
		assert.Less(t, user, distrolessUser)
	}

	node := testconfig.Node(t, machine.TypeControlPlane)
	node.Host.Users = hostspec.LegacyUsers
	plan, _ := node.Plan()
	var owners []int
	for _, component := range plan.Components {
		owners = append(owners, component.Files.Owner)
	}
	assert.Equal(t, hostspec.LegacyUsers.All(), append(owners, plan.Services[render.EtcdService].Files.Owner))
}
