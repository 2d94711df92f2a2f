package render

import (
	"github.com/tholepin/thole/internal/config"
)

// Plan is everything that a node would run. What is chosen at run time, such as
// the static pod server's port and token, has a placeholder.
type Plan struct {
	Services    map[string]Service
	Components  []Component
	MachinePods []MachinePod
	Manifests   []Manifest
	// Downloads are the manifests that are given by URL.
	Downloads []config.Manifest
	Host      HostSetup
	Node      NodeMetadata
}

// Load reads a config and renders it for a host. It is the check that a config
// must pass before it is stored. The results are nil if there is a refusal.
func Load(text []byte, host Host) (*config.Config, *Plan, config.Findings) {
	return LoadWith(text, host, func(*config.Config) {})
}

// LoadWith is Load for a caller that sets the config's default images before it is rendered.
func LoadWith(text []byte, host Host, setDefaults func(*config.Config)) (*config.Config, *Plan, config.Findings) {
	cfg, findings := config.Load(text)
	if cfg == nil {
		return nil, nil, findings
	}
	setDefaults(cfg)
	checkTested(cfg, &findings)
	// Rendering decodes the manifests, which is what takes the memory.
	if tooLarge := cfg.CheckSize(); tooLarge != nil {
		return nil, nil, cfg.Locate(append(findings, tooLarge...))
	}
	plan, more := planEvenIfRefused(findings, Node{Model: cfg.Model, Host: host})
	findings.Add(more...)
	if findings = cfg.Locate(findings); findings.Err() != nil {
		return nil, nil, findings
	}
	return cfg, plan, findings
}

// planEvenIfRefused also renders a config that is already refused, so that its author sees
// every mistake at once. Such a config can lack what rendering needs, so its panics are ignored.
func planEvenIfRefused(earlier config.Findings, node Node) (*Plan, config.Findings) {
	if earlier.Err() != nil {
		defer func() { _ = recover() }()
	}
	return node.Plan()
}

// Plan renders the whole node.
func (n Node) Plan() (*Plan, config.Findings) {
	var findings config.Findings
	n.checkName(&findings)

	_, kubelet, more := Kubelet(n.KubeletConfig("http://127.0.0.1:PORT/"), n.KubeletFacts("TOKEN"))
	findings.Add(more...)
	pods, more := n.MachinePods()
	findings.Add(more...)

	containerd, more := n.Containerd(Runtime{Shim: "containerd-shim-runc-v2", Runc: "runc", CNIPlugins: "libexec/thole"})
	findings.Add(more...)
	host, more := n.HostSetup()
	findings.Add(more...)
	n.checkKubeletLabels(&findings)
	n.checkPorts(&findings)
	n.checkVersions(&findings)

	plan := &Plan{MachinePods: pods, Host: host, Node: n.NodeMetadata(), Services: map[string]Service{ContainerdService: containerd, KubeletService: kubelet}}
	if n.ControlPlane != nil {
		n.planControlPlane(plan, &findings)
	}
	return plan, findings
}

func (n Node) planControlPlane(plan *Plan, findings *config.Findings) {
	keys := n.Secrets()
	n.checkPodSubnets(findings)
	n.checkAPIServerAddress(findings)
	etcd, more := Etcd(n.EtcdSpec(), EtcdOrigin{Peers: []string{"MEMBERS"}}, keys, n.Names())
	findings.Add(more...)
	plan.Services[EtcdService] = etcd

	add := func(component Component, more config.Findings) {
		plan.Components = append(plan.Components, component)
		findings.Add(more...)
	}
	add(APIServer(n.APIServerConfigs(), keys))
	if spec := n.ControllerManagerConfig(); spec.Enabled {
		add(ControllerManager(spec, keys, MultiControlPlaneLease))
	}
	if spec := n.SchedulerConfig(); spec.Enabled {
		add(Scheduler(spec, keys, MultiControlPlaneLease))
	}

	bootstrap, more := n.BootstrapConfig()
	findings.Add(more...)
	plan.Manifests = BootstrapManifests(bootstrap, keys)
	for _, given := range n.ControlPlane.Manifests {
		if given.URL != "" {
			plan.Downloads = append(plan.Downloads, given)
			continue
		}
		extra, err := ExtraManifest(given.ExtraManifest, []byte(given.InlineManifest))
		if err == nil {
			_, err = extra.HelmCharts()
		}
		if err != nil {
			findings.Refuse(given.Field, "manifest %q: %v", given.Name, err)
		} else if err := config.CheckSpaces([]byte(given.InlineManifest)); err != nil {
			// Kubernetes may well accept the object, so this is no refusal.
			findings.Warn(given.Field, "manifest %q: %v", given.Name, err)
		}
		plan.Manifests = append(plan.Manifests, extra)
	}
}
