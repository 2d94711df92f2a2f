package member

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/tholepin/thole/internal/kube"
)

func TestOrderOfARemoval(t *testing.T) {
	object, etcd, reset := &kube.Node{}, &EtcdMember{}, Step{"reset", Node{}.Reset}
	for name, test := range map[string]struct {
		removal Removal
		want    []string
	}{
		"a control plane":      {Removal{Answers: true, Object: object, EtcdMember: etcd, Stop: reset}, []string{"drain", "leave etcd", "reset", "delete the Node"}},
		"a worker":             {Removal{Answers: true, Object: object, Stop: reset}, []string{"drain", "reset", "delete the Node"}},
		"a dead control plane": {Removal{Object: object, EtcdMember: etcd}, []string{"remove from etcd", "delete the Node"}},
		"a member alone":       {Removal{EtcdMember: etcd}, []string{"remove from etcd"}},
		"no Node yet":          {Removal{Answers: true, EtcdMember: etcd, Stop: reset}, []string{"leave etcd", "reset"}},
	} {
		var names []string
		for _, step := range test.removal.Steps() {
			names = append(names, step.Name)
		}
		assert.Equal(t, test.want, names, name)
	}
}
