package controlplane

import (
	"context"
	"crypto/sha256"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"net"
	"os/exec"
	"slices"
	"strings"
	"time"

	"github.com/siderolabs/talos/pkg/machinery/constants"
	"github.com/siderolabs/talos/pkg/machinery/resources/k8s"
	corev1 "k8s.io/api/core/v1"

	"github.com/tholepin/thole/internal/host/cri"
	"github.com/tholepin/thole/internal/host/images"
	"github.com/tholepin/thole/internal/host/probe"
	"github.com/tholepin/thole/internal/paths"
	"github.com/tholepin/thole/internal/reconcile"
	"github.com/tholepin/thole/internal/render"
	"github.com/tholepin/thole/internal/resources"
	"github.com/tholepin/thole/internal/rollout"
)

const (
	// specAnnotation tells which of a component's pods a sandbox belongs to.
	specAnnotation = "thole.dev/spec-hash"
	unhealthyLimit = 2 * time.Minute
)

// choose returns the rendered pod, or the last good one with the current secrets.
func (c *component) choose(ctx context.Context, p *reconcile.Pass, node *render.Node, rendered *render.Component) *corev1.Pod {
	wanted := versionOf(rendered)
	if wanted.ID != c.trialID {
		c.trialID, c.unwellSince = wanted.ID, time.Now()
	}
	// The image is asked in the same user's name, and pulled while the old pod runs.
	chosen := c.guard.Choose(p, wanted, rollout.Checks[corev1.Pod]{
		Ask:     askImage,
		Observe: func(id string) rollout.Evidence { return c.observe(ctx, p, node, rendered.Pod, id) },
	})
	if chosen.ID != wanted.ID {
		c.unwellSince = time.Now()
	}
	pod := chosen.Spec.DeepCopy()
	pod.Annotations[constants.AnnotationStaticPodSecretsVersion] = rendered.Pod.Annotations[constants.AnnotationStaticPodSecretsVersion]
	return pod
}

// versionOf also marks the pod with its ID.
func versionOf(rendered *render.Component) rollout.Version[corev1.Pod] {
	pod, container := rendered.Pod, rendered.Pod.Spec.Containers[0]
	text := func(values ...any) string {
		encoded, _ := json.Marshal(values) // Kubernetes's types always encode.
		return string(encoded)
	}
	id := fmt.Sprintf("%.8x", sha256.Sum256([]byte(text(pod))))
	pod.Annotations[specAnnotation] = id

	settings := rollout.Flags(container.Command[1:])
	settings["the image"], settings["env"], settings["resources"] = container.Image, text(container.Env), text(container.Resources)
	settings["extraVolumes"] = text(container.VolumeMounts, slices.DeleteFunc(mounted(pod), func(dir string) bool { return strings.HasPrefix(dir, paths.ControlPlane) }))
	for _, file := range rendered.Files.Files {
		if !file.Secret {
			settings[file.Path[strings.LastIndex(file.Path, "/")+1:]] = string(file.Content)
		}
	}
	return rollout.Version[corev1.Pod]{ID: id, Spec: *pod, Minor: fmt.Sprint(render.KubernetesVersion(container.Image).Minor()), Settings: settings}
}

func askImage(ctx context.Context, pod corev1.Pod) (objection string, err error) {
	container := pod.Spec.Containers[0]
	// The kubelet would expand these.
	variables := []string{"$(POD_IP)", "127.0.0.1"}
	for _, variable := range container.Env {
		variables = append(variables, "$("+variable.Name+")", strings.ReplaceAll(variable.Value, "$$", "$"))
	}
	var command []string
	for _, word := range container.Command {
		command = append(command, strings.NewReplacer(variables...).Replace(word))
	}

	store, err := images.Connect(paths.ContainerdSocket)
	if err != nil {
		return "", err
	}
	defer store.Close()
	if err := store.Ensure(ctx, container.Image); err != nil {
		return "", err
	}
	mountErr := store.Command(ctx, container.Image, int(*pod.Spec.SecurityContext.RunAsUser), command, func(cmd *exec.Cmd) { objection, err = rollout.Objection(cmd) })
	if mountErr != nil {
		return "", mountErr
	}
	return objection, err
}

// sighting is what is known of a pod on trial at one moment.
type sighting struct {
	run     cri.Run
	healthy bool
	// clearSince is since when all that the pod needs has been well; zero if it is not.
	clearSince  time.Time
	unwellSince time.Time
}

// evidence blames a pod for a crash only if that run began after its needs were met.
func (s sighting) evidence(crashesToReject int, now time.Time) rollout.Evidence {
	evidence := rollout.Evidence{Healthy: s.healthy}
	switch crash := s.run.Crash; {
	case s.clearSince.IsZero():
	case crash != nil && crash.Count >= crashesToReject && crash.Started.After(s.clearSince):
		evidence.Fault = fmt.Sprintf("it ended with status %d: %s", crash.ExitCode, crash.Cause)
	case !s.healthy && now.Sub(s.clearSince) > unhealthyLimit && now.Sub(s.unwellSince) > unhealthyLimit:
		evidence.Fault = fmt.Sprintf("it was not healthy after %s; see 'talosctl logs kubelet'", unhealthyLimit)
	}
	return evidence
}

func (c *component) observe(ctx context.Context, p *reconcile.Pass, node *render.Node, pod *corev1.Pod, id string) rollout.Evidence {
	seen := sighting{clearSince: c.clearSince(p)}
	run, err := c.runtime.Latest(ctx, pod.Namespace, pod.Name+"-"+node.Name())
	if err != nil {
		return rollout.Evidence{}
	}
	if run.Annotations[specAnnotation] == id {
		seen.run = run
	}
	if seen.healthy = seen.run.Running && c.healthy(ctx, p, node, pod); seen.healthy {
		c.unwellSince = time.Now()
	}
	seen.unwellSince = c.unwellSince

	// Each second of a second try would be a second without the API.
	if c.name == k8s.APIServerID {
		return seen.evidence(1, time.Now())
	}
	return seen.evidence(2, time.Now())
}

func (c *component) clearSince(r resources.Reader) time.Time {
	var since time.Time
	for _, id := range []string{render.EtcdService, render.KubeletService} {
		service := resources.ServiceStatuses.ID(id).Get(r)
		if !service.IsHealthy() {
			return time.Time{}
		}
		// The kubelet may restart for the same change, and the pod does not depend on it.
		if id == render.EtcdService {
			since = service.HealthChanged
		}
	}
	switch server := resources.APIServerStatus.Get(r); {
	case c.name == k8s.APIServerID:
		return since
	case server.Ready:
		return server.Since
	default:
		return time.Time{}
	}
}

func (c *component) healthy(ctx context.Context, r resources.Reader, node *render.Node, pod *corev1.Pod) bool {
	check := pod.Spec.Containers[0].LivenessProbe
	if check == nil {
		// A connection that was kept could be to the server before this one.
		var fresh readyCheck
		defer fresh.close()
		access := resources.KubeAccess.Get(r)
		return access != nil && fresh.run(ctx, node.LocalAPIServer(), *access) == nil
	}
	host := check.HTTPGet.Host
	if host == "" {
		host = render.FlagValue(pod.Spec.Containers[0].Command, "bind-address")
		if net.ParseIP(host) == nil && len(node.NodeIPs()) > 0 {
			host = node.NodeIPs()[0].String()
		}
	}
	// Their certificates need not name the host, and nothing is sent to them.
	endpoint := probe.NewEndpoint("https://"+net.JoinHostPort(host, check.HTTPGet.Port.String())+check.HTTPGet.Path, &tls.Config{InsecureSkipVerify: true})
	defer endpoint.Close()
	return endpoint.Check(ctx) == nil
}
