package render

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"path"
	"regexp"
	"strings"
	"time"

	"github.com/distribution/reference"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation"
	semver "k8s.io/apimachinery/pkg/util/version"

	"github.com/tholepin/thole/internal/config"
)

// HelmCharts is the resource of the kind HelmChart.
var HelmCharts = schema.GroupVersionResource{Group: "thole.dev", Version: "v1alpha1", Resource: "helmcharts"}

const (
	helmChartKind = "HelmChart"
	ociScheme     = "oci://"
	// maxReleaseName is Helm's limit.
	maxReleaseName = 53
)

// HelmChart asks the control planes for a Helm release. It belongs to no namespace, because
// whoever may write one can install anything.
type HelmChart struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`

	Spec   HelmChartSpec   `json:"spec"`
	Status HelmChartStatus `json:"status,omitzero"`
}

// HelmChartSpec is described in docs/workloads.md.
type HelmChartSpec struct {
	// Repository is empty for a chart that is in a registry, or only in the bundle.
	Repository string `json:"repository,omitempty"`
	// Chart is a name, or oci://REGISTRY/PATH/NAME.
	Chart       string           `json:"chart"`
	Version     string           `json:"version"`
	Namespace   string           `json:"namespace"`
	ReleaseName string           `json:"releaseName,omitempty"`
	Values      config.Object    `json:"values,omitempty"`
	Timeout     *metav1.Duration `json:"timeout,omitempty"`
	Wait        *bool            `json:"wait,omitempty"`
}

// HelmChartStatus is what became of one generation of the spec.
type HelmChartStatus struct {
	ObservedGeneration int64        `json:"observedGeneration,omitempty"`
	State              ReleaseState `json:"state,omitempty"`
	// Revision and Version are those of the release that is deployed, if one is.
	Revision int    `json:"revision,omitempty"`
	Version  string `json:"version,omitempty"`
	// Reason never quotes the values, which may be secret. Error is Helm's own text, and may.
	Reason string `json:"reason,omitempty"`
	Error  string `json:"error,omitempty"`
}

// ReleaseState is the state of a HelmChart's release.
type ReleaseState string

// The states of a release.
const (
	ReleasePending  ReleaseState = "Pending"
	ReleaseDeployed ReleaseState = "Deployed"
	// ReleaseFailed is retried.
	ReleaseFailed ReleaseState = "Failed"
	// ReleaseRolledBack is not retried until the spec changes.
	ReleaseRolledBack ReleaseState = "RolledBack"
	ReleaseTakenOver  ReleaseState = "TakenOver"
	// ReleaseRemoved means that a HelmChart that is being deleted has no more work.
	ReleaseRemoved ReleaseState = "Removed"
)

// Release returns the name of the Helm release.
func (c HelmChart) Release() string { return cmp.Or(c.Spec.ReleaseName, c.Name) }

// Name returns the chart's own name.
func (s HelmChartSpec) Name() string { return path.Base(s.Chart) }

// Reference returns the chart's name and tag in a registry, or "" if it is in none.
func (s HelmChartSpec) Reference() string {
	if name, found := strings.CutPrefix(s.Chart, ociScheme); found {
		// A tag cannot have a plus sign.
		return name + ":" + strings.ReplaceAll(s.Version, "+", "_")
	}
	return ""
}

// Patience returns how long each hook, and an upgrade's workloads, may take.
func (s HelmChartSpec) Patience() time.Duration {
	return cmp.Or(s.Timeout, &metav1.Duration{Duration: 5 * time.Minute}).Duration
}

var chartNamePattern = regexp.MustCompile(`^[A-Za-z0-9][\w.-]*$`)

// Check returns the first mistake. It does not quote the repository, which may have a password.
func (c HelmChart) Check() error {
	spec := c.Spec
	repository, badURL := url.Parse(spec.Repository)
	_, badVersion := semver.ParseSemantic(spec.Version)
	_, badReference := reference.ParseNamed(spec.Reference())
	switch {
	case badVersion != nil || strings.TrimSpace(spec.Version) != spec.Version:
		return errors.New("spec.version must be one exact version, such as 1.18.2")
	case spec.Reference() != "" && spec.Repository != "" || strings.HasPrefix(spec.Repository, ociScheme):
		return errors.New("for a chart in a registry, leave spec.repository out, and give spec.chart as oci://REGISTRY/PATH/NAME")
	case spec.Reference() != "" && badReference != nil:
		return errors.New("spec.chart must be oci://REGISTRY/PATH/NAME, with no login, tag or digest")
	case spec.Reference() == "" && !chartNamePattern.MatchString(spec.Chart):
		return errors.New("spec.chart must be the chart's bare name, with its repository's URL in spec.repository, or oci://REGISTRY/PATH/NAME")
	case spec.Repository != "" && (badURL != nil || repository.Hostname() == "" || repository.Scheme != "http" && repository.Scheme != "https"):
		return errors.New("spec.repository must be an http:// or https:// URL")
	case validation.IsDNS1123Label(spec.Namespace) != nil:
		return errors.New("spec.namespace must name the release's namespace")
	case validation.IsDNS1123Subdomain(c.Release()) != nil || len(c.Release()) > maxReleaseName:
		return fmt.Errorf("a release's name has up to %d lower-case letters, digits, dots and dashes; change spec.releaseName", maxReleaseName)
	case validation.IsValidLabelValue(c.Name) != nil:
		return errors.New("metadata.name has at most 63 characters")
	case spec.Patience() <= 0:
		return errors.New("spec.timeout must be positive, such as 10m")
	}
	return nil
}

// IsHelmChart reports whether an object is of that kind, in any version. Other projects have kinds of the same name.
func IsHelmChart(object config.Object) bool {
	apiVersion, _ := object["apiVersion"].(string)
	return object["kind"] == helmChartKind && path.Dir(apiVersion) == HelmCharts.Group
}

// HelmCharts returns a manifest's HelmCharts, or the first mistake in them.
func (m Manifest) HelmCharts() (charts []HelmChart, err error) {
	for _, object := range m.Objects {
		if !IsHelmChart(object) {
			continue
		}
		var chart HelmChart
		if err = Decode(object, &chart); err == nil {
			err = chart.Check()
		}
		if want := HelmCharts.GroupVersion().String(); chart.APIVersion != want {
			err = errors.New("apiVersion must be " + want)
		}
		if err != nil {
			return nil, fmt.Errorf("HelmChart %s: %w", chart.Name, err)
		}
		charts = append(charts, chart)
	}
	return charts, nil
}

// HelmChartCRD returns the definition of the kind.
func HelmChartCRD() Manifest {
	type object = config.Object
	// The API server accepts a rule only for texts of a limited length.
	number, name := object{"type": "integer"}, object{"type": "string", "maxLength": validation.DNS1123LabelMaxLength}
	spec := objectSchema(object{
		"repository": textSchema, "chart": textSchema, "version": textSchema, "namespace": name, "releaseName": name,
		"timeout": textSchema, "wait": object{"type": "boolean"},
		"values": object{"type": "object", "x-kubernetes-preserve-unknown-fields": true},
	})
	spec["required"] = []any{"chart", "version", "namespace"}
	// The old release would be left behind. CEL reserves the word namespace.
	spec["x-kubernetes-validations"] = []any{object{
		"rule":    "self.__namespace__ == oldSelf.__namespace__ && (has(self.releaseName) ? has(oldSelf.releaseName) && self.releaseName == oldSelf.releaseName : !has(oldSelf.releaseName))",
		"message": "a release cannot be moved or renamed; give the HelmChart another name, which uninstalls the old one",
	}}
	status := objectSchema(object{
		"observedGeneration": number, "state": textSchema, "revision": number, "version": textSchema, "reason": textSchema, "error": textSchema,
	})
	root := objectSchema(object{"spec": spec, "status": status})
	root["required"] = []any{"spec"}
	return Manifest{ID: "14-thole-helm-chart-crd", Objects: []object{customResourceDefinition(
		HelmCharts, "Cluster", object{"kind": helmChartKind}, root,
		[2]string{"Chart", ".spec.chart"}, [2]string{"Version", ".status.version"}, [2]string{"State", ".status.state"}, [2]string{"Reason", ".status.reason"},
	)}}
}
