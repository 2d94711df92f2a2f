package render

import (
	"cmp"
	"maps"

	"github.com/siderolabs/talos/pkg/machinery/resources/k8s"
	scheduler "k8s.io/kube-scheduler/config/v1"

	"github.com/tholepin/thole/internal/config"
)

// SchedulerConfig returns the scheduler's spec.
func (n Node) SchedulerConfig() k8s.SchedulerConfigSpec {
	given := n.ControlPlane.Scheduler
	return k8s.SchedulerConfigSpec{
		Enabled:              !given.Disabled,
		Image:                given.Image,
		ExtraArgs:            specArgs(given.ExtraArgs),
		ExtraVolumes:         given.Volumes,
		EnvironmentVariables: given.Env,
		Resources:            given.Resources,
		Config:               n.ControlPlane.SchedulerConfig,
	}
}

var schedulerFlags = flagPolicy{
	field: "cluster.scheduler.extraArgs",
	denied: deny(map[string][]string{
		issuedCredentials:              {"kubeconfig", "authentication-kubeconfig", "authorization-kubeconfig"},
		"use cluster.scheduler.config": {"config"},
	}),
}

// Scheduler renders the scheduler.
func Scheduler(spec k8s.SchedulerConfigSpec, keys Secrets, lease LeaseTimes) (Component, config.Findings) {
	b := &componentBuilder{
		name: k8s.SchedulerID, section: "cluster.scheduler", uid: keys.Users.Scheduler, requests: requests("10m", "64Mi"),
		image: spec.Image, volumes: spec.ExtraVolumes, env: spec.EnvironmentVariables, resources: spec.Resources,
	}
	kubeconfig := b.kubeconfig(keys)

	var file scheduler.KubeSchedulerConfiguration
	if err := cmp.Or(Decode(spec.Config, &file), checkSchedulerProfiles(&file)); err != nil {
		b.findings.Refuse("cluster.scheduler.config", "%v", err)
	}
	file.APIVersion, file.Kind = scheduler.SchemeGroupVersion.String(), "KubeSchedulerConfiguration"
	file.ClientConnection.Kubeconfig = kubeconfig
	extra, election := plainArgs(spec.ExtraArgs), &file.LeaderElection
	if !setsLeaseTimes(extra) && election.LeaseDuration.Duration == 0 && election.RenewDeadline.Duration == 0 {
		election.LeaseDuration.Duration, election.RenewDeadline.Duration = lease.Duration, lease.RenewDeadline
	}

	defaults := map[string]string{
		"authentication-kubeconfig":              kubeconfig,
		"authentication-tolerate-lookup-failure": "false",
		"authorization-kubeconfig":               kubeconfig,
		"bind-address":                           "127.0.0.1",
		"config":                                 b.config("scheduler-config.yaml", toYAML(file)),
		"leader-elect":                           "true",
		"profiling":                              "false",
		"tls-min-version":                        "VersionTLS13",
	}
	maps.Copy(defaults, b.servingFlags(keys, extra))
	flags := schedulerFlags.merge(defaults, extra, &b.findings)

	live, ready := "/livez", "/readyz"
	if !profile(spec.Image).SchedulerLivez {
		live, ready = "/healthz", "/healthz"
	}
	return b.build(flags, withProbes(flags, schedulerPort, live, ready))
}
