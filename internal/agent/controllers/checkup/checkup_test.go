package checkup

import (
	"context"
	"os"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/siderolabs/talos/pkg/machinery/resources/runtime"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tholepin/thole/internal/agent/reconcile/reconciletest"
	"github.com/tholepin/thole/internal/config"
	"github.com/tholepin/thole/internal/doctor"
	"github.com/tholepin/thole/internal/host/store"
	"github.com/tholepin/thole/internal/resources"
)

var (
	portTaken = doctor.Finding{ID: "port-6443-tcp", Severity: doctor.Error, Message: "port 6443 is taken", Remedy: "stop it:", Commands: []string{"systemctl stop k3s"}}
	swapOn    = doctor.Finding{ID: "swap", Severity: doctor.Warning, Message: "swap is on"}
)

// fixture runs the controller on findings that the test sets.
type fixture struct {
	*reconciletest.Env
	findings atomic.Pointer[doctor.Findings]
	examined atomic.Pointer[doctor.Subject]
}

func start(t *testing.T, findings ...doctor.Finding) *fixture {
	f := &fixture{Env: reconciletest.New(t)}
	f.find(findings...)
	f.Start(controller(doctor.Subject{SharedKernel: true}, func(_ context.Context, subject doctor.Subject) doctor.Findings {
		f.examined.Store(&subject)
		return *f.findings.Load()
	}))
	synctest.Wait()
	return f
}

func (f *fixture) find(findings ...doctor.Finding) { f.findings.Store((*doctor.Findings)(&findings)) }

func (f *fixture) timesLogged(finding doctor.Finding) int {
	return f.Logs.FilterMessage(finding.Message).Len()
}

func awaitRecheck() {
	reconciletest.Advance(recheckPeriod)
}

func TestOnlyErrorsBecomeDiagnosticsAndTheyClearOnceFixed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := start(t, portTaken, swapOn)
		assert.Equal(t, []resources.Item[runtime.DiagnosticSpec]{{
			ID: "doctor-port-6443-tcp", Spec: &runtime.DiagnosticSpec{Message: "port 6443 is taken", Details: []string{"stop it:", "systemctl stop k3s"}},
		}}, resources.Diagnostics.List(f))

		f.find(swapOn)
		awaitRecheck()
		assert.Empty(t, resources.Diagnostics.List(f))
	})
}

func TestHostWithNoErrorIsExaminedAgainOnlyForANewConfig(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := start(t, swapOn)
		assert.Equal(t, &doctor.Subject{SharedKernel: true}, f.examined.Swap(nil))
		awaitRecheck()
		assert.Nil(t, f.examined.Load())

		resources.Model.Put(f, config.Model{})
		synctest.Wait()
		assert.Equal(t, &doctor.Subject{SharedKernel: true, Model: &config.Model{}}, f.examined.Load())
	})
}

func TestHostIsExaminedOnlyAfterAReset(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := start(t)
		resources.Model.Put(f, config.Model{})
		resources.Intent.Put(f, resources.Lifecycle{Action: resources.Reset})
		synctest.Wait()
		f.find(portTaken)
		f.Remove(resources.Model.Pointer())
		synctest.Wait()
		assert.Zero(t, f.timesLogged(portTaken))

		f.Remove(resources.Intent.Pointer())
		synctest.Wait()
		assert.Equal(t, 1, f.timesLogged(portTaken))
	})
}

func TestFindingIsLoggedAgainOnlyIfItWorsensOrReturns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := doctor.Finding{ID: "disk", Severity: doctor.Warning, Message: "the disk has 2 GiB free"}
		f := start(t, portTaken, swapOn, disk)
		disk.Message = "the disk has 1 GiB free"
		f.find(portTaken, disk)
		awaitRecheck()
		assert.Zero(t, f.timesLogged(disk))

		disk.Severity = doctor.Error
		f.find(portTaken, swapOn, disk)
		awaitRecheck()
		assert.Equal(t, []int{1, 2, 1}, []int{f.timesLogged(portTaken), f.timesLogged(swapOn), f.timesLogged(disk)})
	})
}

func TestEachOfSeveralFirewallsIsLoggedOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ufw := doctor.Finding{ID: doctor.FirewallID, Severity: doctor.Warning, Message: "ufw blocks", Commands: []string{"ufw allow"}}
		docker := doctor.Finding{ID: doctor.FirewallID, Severity: doctor.Warning, Message: "Docker blocks", Commands: []string{"iptables -I"}}
		chain := doctor.Finding{ID: doctor.FirewallID, Severity: doctor.Note, Message: "a chain drops", Commands: []string{"nft insert"}}
		f := start(t, portTaken, ufw, chain)
		awaitRecheck()
		f.find(portTaken, ufw, docker, chain)
		awaitRecheck()
		assert.Equal(t, []int{1, 1, 1}, []int{f.timesLogged(ufw), f.timesLogged(docker), f.timesLogged(chain)})
	})
}

func TestDamagedStateIsReportedUntilItsFileIsDeleted(t *testing.T) {
	for name, advice := range map[string]string{"config.yaml": "apply it again", "kept-ledger.json": "mirror", "other.json": "rebuilds this file by itself"} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				disk, err := store.Open(t.TempDir())
				require.NoError(t, err)
				env := reconciletest.New(t)
				env.Start(DamagedState(disk))
				synctest.Wait()
				assert.Empty(t, resources.Diagnostics.List(env))

				require.NoError(t, disk.Write(name, []byte("junk")))
				require.NoError(t, disk.SetAside(name))
				synctest.Wait()
				diagnostic := resources.Diagnostics.ID(name + resources.DamagedStateSuffix).Get(env)
				require.NotNil(t, diagnostic)
				assert.Contains(t, diagnostic.Details[0], advice)
				assert.Contains(t, diagnostic.Details[1], "delete "+disk.Path(name)+".damaged")

				awaitRecheck()
				assert.Equal(t, 1, env.Logs.FilterMessage(diagnostic.Message).Len())
				require.NoError(t, os.Remove(disk.Path(name)+".damaged"))
				awaitRecheck()
				assert.Empty(t, resources.Diagnostics.List(env))
			})
		})
	}
}
