package rollout

import (
	"reflect"
	"slices"
	"testing"

	"github.com/siderolabs/talos/pkg/machinery/config/machine"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tholepin/thole/internal/config"
	"github.com/tholepin/thole/internal/testutil/testconfig"
)

// direct are the fields of a Model that take effect with no trial.
var direct = []string{
	"Debug", "Type", "Machine.CA", "Machine.AcceptedCAs", "Machine.Token", "Machine.CertSANs", "Cluster.ID", "Cluster.Name", "Cluster.Secret",
	"Node.Labels", "Node.Annotations", "Node.Taints", "EventSink", "LogSinks",
	"ControlPlane.AdminCertLifetime", "ControlPlane.AllowScheduling", "ControlPlane.Unlabelled", "ControlPlane.APIAccess",
}

// fill gives every field a value that is not its zero, and returns the fields by name.
func fill(prefix string, value reflect.Value, fields map[string]reflect.Value) {
	for i := range value.NumField() {
		field, name := value.Field(i), prefix+value.Type().Field(i).Name
		switch field.Kind() {
		case reflect.Struct:
			fill(name+".", field, fields)
			continue
		case reflect.Pointer:
			if field.Set(reflect.New(field.Type().Elem())); name == "ControlPlane" {
				fill(name+".", field.Elem(), fields)
				continue
			}
		case reflect.Map:
			field.Set(reflect.MakeMap(field.Type()))
		case reflect.Slice:
			field.Set(reflect.MakeSlice(field.Type(), 1, 1))
		case reflect.Bool:
			field.SetBool(true)
		case reflect.String:
			field.SetString("x")
		default:
			field.Set(reflect.ValueOf(1).Convert(field.Type()))
		}
		fields[name] = field
	}
}

// A new field that is in no part would reach the node without a trial.
func TestEveryFieldIsInAPartOrKnownToBeHarmless(t *testing.T) {
	var model config.Model
	fields := map[string]reflect.Value{}
	fill("", reflect.ValueOf(&model).Elem(), fields)

	empty := fieldsOf(&config.Model{ControlPlane: &config.ControlPlane{}})
	for part, fields := range fieldsOf(&model) {
		assert.Contains(t, Parts, part)
		for i, one := range fields {
			one.copyFrom(empty[part][i])
		}
	}
	var left []string
	for name, field := range fields {
		if !field.IsZero() {
			left = append(left, name)
		}
	}
	assert.Equal(t, slices.Sorted(slices.Values(direct)), slices.Sorted(slices.Values(left)))
}

func TestMessageNamesWhatTheCauseMentionsAndNoValue(t *testing.T) {
	n := newNode(t)
	n.apply(`
machine: {kubelet: {extraConfig: {hairpinMode: hunter2, maxPods: 5}, extraArgs: {v: '2'}}}
cluster: {extraManifests: ['https://example.org/m?token=hunter2']}`)
	kubelet, manifests := n.Status().Pending[0], n.Status().Pending[1]
	for cause, want := range map[string]string{
		"it went very wrong":          "--v, machine.kubelet.extraConfig.hairpinMode, machine.kubelet.extraConfig.maxPods",
		`invalid "hairpin-mode"`:      "machine.kubelet.extraConfig.hairpinMode",
		`bad value for "-v, --v" yes`: "--v",
	} {
		assert.Equal(t, "kubelet was rolled back after a change to "+want+": "+cause, kubelet.Rollback(cause))
	}
	assert.Equal(t, "manifests (cluster.extraManifests[0])", manifests.String())
}

func TestMessageNamesTheFieldOfADocument(t *testing.T) {
	n := newNode(t)
	cfg, findings := config.Load(testconfig.Documents(t, machine.TypeControlPlane, testconfig.Document("KubeletConfig", "config: {maxPods: 5}")))
	require.NoError(t, findings.Err())
	n.want(Request{Config: cfg, Applied: true})
	require.Equal(t, []Part{Kubelet}, n.pending(), "the move to documents is itself no change")
	assert.Equal(t, "kubelet (KubeletConfig.config.maxPods)", n.Status().Pending[0].String())
}
