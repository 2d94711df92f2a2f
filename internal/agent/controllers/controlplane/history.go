package controlplane

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"

	"github.com/tholepin/thole/internal/host/store"
)

// history stores the pod that a component last published, across restarts of the agent. That pod
// stays published while the files of the next one cannot be written.
type history struct {
	disk  *store.Store
	entry store.Entry[corev1.Pod]

	loaded bool
	// last is nil if the component has never run.
	last *corev1.Pod
}

func (h *history) load() (err error) {
	if !h.loaded {
		h.last, err = h.entry.Load(h.disk)
		h.loaded = err == nil
	}
	return err
}

func (h *history) add(pod *corev1.Pod) error {
	if equality.Semantic.DeepEqual(h.last, pod) {
		return nil
	}
	if err := h.entry.Save(h.disk, *pod); err != nil {
		return err
	}
	h.last = pod
	return nil
}

func (h *history) forget() error {
	h.last = nil
	return h.entry.Remove(h.disk)
}
