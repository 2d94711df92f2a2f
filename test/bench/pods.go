//go:build e2e && long && linux

package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
)

const (
	apps, podsPerApp = 200, 10
	writers          = 8
	gets, lists      = 200, 10

	apiServerProgram = "kube-apiserver"
)

// storeManyPods creates many pod objects, and measures their cost to the control plane.
func (b *bench) storeManyPods(ctx context.Context, c *cluster) ([]figure, error) {
	client, clientErr := c.client(ctx)
	empty, err := programsOf(c.Nodes()[0])
	if err := errors.Join(clientErr, err); err != nil {
		return nil, err
	}
	began := time.Now()
	group, groupCtx := errgroup.WithContext(ctx)
	group.SetLimit(writers)
	for i := range apps {
		group.Go(func() error { return createApp(groupCtx, client.CoreV1(), fmt.Sprint("app-", i)) })
	}
	if err := group.Wait(); err != nil {
		return nil, fmt.Errorf("create objects: %w", err)
	}
	created := seconds(manyPods+"_create", time.Since(began))
	reads, err := timeReads(ctx, client.CoreV1().Pods(metav1.NamespaceDefault))
	if err != nil {
		return nil, err
	}

	// A memory limit that is too tight shows as constant garbage collection, or as a restart.
	window := b.idle / 2
	before, after, err := measureAcross(ctx, c, window)
	if err != nil {
		return nil, err
	}
	for _, name := range []string{apiServerProgram, "kube-controller-manager", "kube-scheduler", "etcd", "kubelet", "coredns", agentProgram} {
		if was, is := empty[name].pids, after[0][name].pids; !slices.Equal(was, is) {
			return nil, fmt.Errorf("%s has restarted: its processes were %v and are %v", name, was, is)
		}
	}
	return append(reads, created,
		figure{manyPods + "_apiserver_pss_before", mebibytes, empty[apiServerProgram].pss},
		figure{manyPods + "_apiserver_pss", mebibytes, after[0][apiServerProgram].pss},
		cpuShare(manyPods+"_apiserver_cpu", before[0][apiServerProgram], after[0][apiServerProgram], window),
		figure{manyPods + "_agent_pss", mebibytes, after[0][agentProgram].pss},
		figure{manyPods + "_node_pss", mebibytes, after[0].pss()}), nil
}

func timeReads(ctx context.Context, pods corev1client.PodInterface) (figures []figure, _ error) {
	for i := range gets {
		began := time.Now()
		if _, err := pods.Get(ctx, fmt.Sprintf("app-%d-0", i%apps), metav1.GetOptions{}); err != nil {
			return nil, fmt.Errorf("get a pod: %w", err)
		}
		figures = append(figures, milliseconds(manyPods+"_get", time.Since(began)))
	}
	for range lists {
		began := time.Now()
		all, err := pods.List(ctx, metav1.ListOptions{})
		if err != nil {
			return nil, fmt.Errorf("list the pods: %w", err)
		}
		figures = append(figures, milliseconds(manyPods+"_list", time.Since(began)))
		if len(all.Items) != apps*podsPerApp {
			return nil, fmt.Errorf("the API has %d pods of %d", len(all.Items), apps*podsPerApp)
		}
	}
	return figures, nil
}

// createApp makes a Service, a ConfigMap, a Secret, and pods with the status of running ones.
func createApp(ctx context.Context, core corev1client.CoreV1Interface, app string) error {
	const namespace = metav1.NamespaceDefault
	metadata, create := metav1.ObjectMeta{Name: app}, metav1.CreateOptions{}
	data := map[string]string{"settings": strings.Repeat("key = value\n", 100)}
	_, configErr := core.ConfigMaps(namespace).Create(ctx, &corev1.ConfigMap{ObjectMeta: metadata, Data: data}, create)
	_, secretErr := core.Secrets(namespace).Create(ctx, &corev1.Secret{ObjectMeta: metadata, StringData: data}, create)
	_, serviceErr := core.Services(namespace).Create(ctx, &corev1.Service{ObjectMeta: metadata, Spec: corev1.ServiceSpec{
		Selector: map[string]string{"app": app}, Ports: []corev1.ServicePort{{Port: 80, TargetPort: intstr.FromString("http")}},
	}}, create)
	if err := errors.Join(configErr, secretErr, serviceErr); err != nil {
		return err
	}
	for i := range podsPerApp {
		pod, err := core.Pods(namespace).Create(ctx, appPod(app, fmt.Sprint(app, "-", i)), create)
		if err != nil {
			return err
		}
		setRunning(pod)
		if _, err := core.Pods(namespace).UpdateStatus(ctx, pod, metav1.UpdateOptions{}); err != nil {
			return err
		}
	}
	return nil
}

// appPod is an ordinary service's pod. It names a scheduler that does not exist, so it never runs.
func appPod(app, name string) *corev1.Pod {
	probe := &corev1.Probe{ProbeHandler: corev1.ProbeHandler{HTTPGet: &corev1.HTTPGetAction{Path: "/healthz", Port: intstr.FromString("http")}}}
	size := corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("100m"), corev1.ResourceMemory: resource.MustParse("128Mi")}
	container := corev1.Container{
		Name: "app", Image: "registry.example/" + app + ":1.2.3", Args: []string{"--listen=:8080", "--config=/etc/app/settings"},
		Ports:         []corev1.ContainerPort{{Name: "http", ContainerPort: 8080}},
		Resources:     corev1.ResourceRequirements{Requests: size, Limits: size},
		VolumeMounts:  []corev1.VolumeMount{{Name: "config", MountPath: "/etc/app"}, {Name: "secret", MountPath: "/etc/secret"}},
		LivenessProbe: probe, ReadinessProbe: probe,
	}
	for i := range 10 {
		container.Env = append(container.Env, corev1.EnvVar{Name: fmt.Sprint("SETTING_", i), Value: "a value for " + app})
	}
	return &corev1.Pod{
		TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "Pod"},
		ObjectMeta: metav1.ObjectMeta{Name: name, Namespace: metav1.NamespaceDefault, Labels: map[string]string{"app": app, "tier": "backend", "version": "1.2.3"}},
		Spec: corev1.PodSpec{SchedulerName: "none", Containers: []corev1.Container{container}, Volumes: []corev1.Volume{
			{Name: "config", VolumeSource: corev1.VolumeSource{ConfigMap: &corev1.ConfigMapVolumeSource{LocalObjectReference: corev1.LocalObjectReference{Name: app}}}},
			{Name: "secret", VolumeSource: corev1.VolumeSource{Secret: &corev1.SecretVolumeSource{SecretName: app}}},
		}},
	}
}

func setRunning(pod *corev1.Pod) {
	now, image, digest := metav1.Now(), pod.Spec.Containers[0].Image, fmt.Sprintf("%x", pod.UID)[:64]
	pod.Status.Phase, pod.Status.StartTime = corev1.PodRunning, &now
	for _, condition := range []corev1.PodConditionType{corev1.PodScheduled, corev1.PodInitialized, corev1.PodReadyToStartContainers, corev1.ContainersReady, corev1.PodReady} {
		pod.Status.Conditions = append(pod.Status.Conditions, corev1.PodCondition{Type: condition, Status: corev1.ConditionTrue, LastTransitionTime: now})
	}
	pod.Status.ContainerStatuses = []corev1.ContainerStatus{{
		Name: "app", Image: image, ImageID: image + "@sha256:" + digest, ContainerID: "containerd://" + digest,
		Ready: true, Started: new(true), State: corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: now}},
	}}
}
