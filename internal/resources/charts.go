package resources

import (
	"github.com/cosi-project/runtime/pkg/resource/meta"

	"github.com/tholepin/thole/internal/render"
)

// HelmCharts has the state of each HelmChart's release, on every control plane that serves them.
var HelmCharts = own[ChartStatus]("HelmCharts", meta.NonSensitive,
	[2]string{"Chart", "chart"}, [2]string{"Deployed", "version"}, [2]string{"Revision", "revision"}, [2]string{"State", "state"}, [2]string{"Reason", "reason"})

// ChartStatus never quotes a chart's values, which may be secret.
type ChartStatus struct {
	Chart string `yaml:"chart"`
	// Release is NAMESPACE/NAME.
	Release string `yaml:"release"`
	// Version and Revision are those that are deployed.
	Version  string              `yaml:"version"`
	Revision int                 `yaml:"revision"`
	State    render.ReleaseState `yaml:"state"`
	Reason   string              `yaml:"reason"`
}

// HelmErrors has Helm's own error for each release that failed. It is sensitive because it can quote values.
var HelmErrors = own[ChartError]("HelmErrors", meta.Sensitive, [2]string{"Error", "error"})

// ChartError is the whole text of an error.
type ChartError struct {
	Error string `yaml:"error"`
}
