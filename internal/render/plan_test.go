package render_test

import (
	"math/rand/v2"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/siderolabs/talos/pkg/machinery/config/machine"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v4"

	"github.com/tholepin/thole/internal/config"
	"github.com/tholepin/thole/internal/hostspec"
	"github.com/tholepin/thole/internal/render"
	"github.com/tholepin/thole/internal/render/preview"
	"github.com/tholepin/thole/internal/testutil/golden"
	"github.com/tholepin/thole/internal/testutil/testconfig"
)

func load(t testing.TB, patches ...string) (*render.Plan, config.Findings) {
	t.Helper()
	text := testconfig.Text(t, machine.TypeControlPlane)
	for _, patch := range patches {
		var err error
		text, err = config.Patch(text, []byte(patch))
		require.NoError(t, err)
	}
	_, plan, findings := render.Load(text, testconfig.Host())
	return plan, findings
}

func plan(t testing.TB, patches ...string) *render.Plan {
	t.Helper()
	plan, findings := load(t, patches...)
	require.NoError(t, findings.Err())
	return plan
}

func apiServerFlag(plan *render.Plan, name string) string {
	return render.FlagValue(plan.Components[0].Pod.Spec.Containers[0].Command, name)
}

func read(t testing.TB, path string) string {
	text, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(text)
}

// randomInGoldens matches what follows from the keys, which are new in each run.
var randomInGoldens = regexp.MustCompile(`(secrets-version: |bootstrap-token-)\S+`)

func TestGoldens(t *testing.T) {
	for name, text := range map[string][]byte{
		"controlplane": testconfig.Text(t, machine.TypeControlPlane),
		"worker":       testconfig.Text(t, machine.TypeWorker),
		"everything":   testconfig.Text(t, machine.TypeControlPlane, read(t, "testdata/everything.patch.yaml")),
	} {
		_, plan, findings := render.Load(text, testconfig.Host())
		require.NoError(t, findings.Err(), name)
		golden.Equal(t, "testdata/"+name+".golden.yaml", randomInGoldens.ReplaceAllString(preview.Render(plan), "${1}RANDOM"))
	}
}

func TestRefusals(t *testing.T) {
	const pod = "machine: {pods: [{apiVersion: v1, kind: Pod, metadata: {name: p}, spec: "
	for patch, want := range map[string]string{
		"cluster: {scheduler: {extraArgs: {config: /x}}}":                                                                  `cluster.scheduler.extraArgs.config \(line \d+\): .* use cluster.scheduler.config`,
		"cluster: {apiServer: {extraArgs: {etcd_servers: x}}}":                                                             `--etcd-servers cannot be set`,
		"cluster: {apiServer: {extraArgs: {--v: '2'}}}":                                                                    `no leading dashes`,
		"cluster: {etcd: {extraArgs: {force-new-cluster: 'true'}}}":                                                        `split the cluster`,
		"cluster: {apiServer: {resources: {limits: {memory: 2GB}}}}":                                                       `resources.limits.memory.*"2GB" is not a quantity`,
		"cluster: {apiServer: {resources: {limits: {cpu: 1}, requests: {cpu: 2}}}}":                                        `more than the limit`,
		"cluster: {apiServer: {extraVolumes: [{hostPath: x, mountPath: /x}]}}":                                             `extraVolumes\[0\].hostPath.*absolute`,
		"cluster: {scheduler: {extraVolumes: [{hostPath: /a, mountPath: /x}, {hostPath: /b, mountPath: /x/}]}}":            `already mounted`,
		"cluster: {apiServer: {env: {'A=B': c}}}":                                                                          `cannot name an environment variable`,
		"cluster: {apiServer: {auditPolicy: {apiVersion: audit.k8s.io/v1, kind: Policy, rules: [{level: Everything}]}}}":   `auditPolicy.*Everything`,
		"cluster: {apiServer: {admissionControl: [{name: PodSecurity, configuration: {defaults: {enforce: lax}}}]}}":       `admissionControl\[0\].*lax`,
		"cluster: {apiServer: {authorizationConfig: [{type: Webhook, name: w, webhook: {timeout: 3s}}]}}":                  `failurePolicy`,
		"cluster: {scheduler: {config: {paralelism: 2}}}":                                                                  `scheduler.config.*paralelism`,
		"machine: {kubelet: {extraConfig: {maxPods: many}}}":                                                               `extraConfig.maxPods`,
		"machine: {kubelet: {extraConfig: {staticPodURL: 'http://x'}}}":                                                    `is set by Thole`,
		"machine: {kubelet: {extraMounts: [{source: /a, destination: /b}]}}":                                               `must be the same`,
		"machine: {kubelet: {image: 'ghcr.io/siderolabs/kubelet:v1.35.0'}}":                                                `1.35 cannot run with an API server of 1.34`,
		"cluster: {network: {serviceSubnets: [10.244.8.0/24]}}":                                                            `overlaps the pod subnet`,
		"cluster: {network: {podSubnets: [10.244.0.0/25]}}":                                                                `cannot be divided`,
		"machine: {features: {kubePrism: {port: 6443}}}":                                                                   `listens on port 6443`,
		"machine: {sysctls: {net.ipv4.ip_forward: '0'}}":                                                                   `Kubernetes needs this to be 1`,
		"machine: {sysctls: {net/../../etc/passwd: x}}":                                                                    `not a name`,
		"machine: {files: [{op: create, path: /var/lib/thole/state/x}]}":                                                   `not for files of the config`,
		"machine: {files: [{op: create, path: /etc/cri/conf.d/a.part, content: '[a'}]}":                                    `not valid TOML`,
		"machine: {files: [{op: create, path: /etc/cri/conf.d/a.part, content: 'root = \"/\"'}]}":                          `must choose itself`,
		"machine: {registries: {mirrors: {../x: {endpoints: ['https://a']}}}}":                                             `not a registry's host`,
		"cluster: {inlineManifests: [{name: a, contents: '# nothing'}]}":                                                   `manifest "a": it has no object`,
		"cluster: {inlineManifests: [{name: a, contents: 'just text'}]}":                                                   `not a Kubernetes object`,
		"cluster: {inlineManifests: [{name: a, contents: '{apiVersion: v1, kind: X, metadata: {name: n, labels: a=b}}'}]}": `manifest "a".*labels`,
		pod + "{containers: []}}]}":                                                                                        `machine.pods\[0\].*containers is empty`,
		pod + "{containers: [{name: c, image: i, volumeMounts: [{name: v}]}]}}]}":                                          `mounts volume "v"`,
		pod + "{container: []}}]}":                                                                                         `unknown field "spec.container"`,
		"{apiVersion: v1alpha1, kind: HostnameConfig, auto: 'off', hostname: localhost}":                                   `cannot name a node`,
	} {
		_, findings := load(t, patch)
		if assert.Error(t, findings.Err(), patch) {
			assert.Regexp(t, want, findings.Err().Error())
		}
	}
}

func TestEveryRefusalComesAtOnce(t *testing.T) {
	_, findings := load(t, "{machine: {kubelet: {clusterDNS: [dns]}}, cluster: {scheduler: {extraArgs: {config: x}}, proxy: {mode: fast}}}")
	assert.ErrorContains(t, findings.Err(), "3 reasons")
}

func TestFlagsKeepWhatTheUserWrote(t *testing.T) {
	got := plan(t, `cluster: {apiServer: {extraArgs: {
  authorization-mode: "Node,Webhook,RBAC", enable-admission-plugins: AlwaysPullImages, api-audiences: [a, b], profiling: "true"}}}`)
	command := got.Components[0].Pod.Spec.Containers[0].Command
	assert.Subset(t, command, []string{
		"--authorization-mode=Node,Webhook,RBAC", "--enable-admission-plugins=NodeRestriction,AlwaysPullImages",
		"--api-audiences=a", "--api-audiences=b", "--profiling=true",
	})
	assert.Empty(t, apiServerFlag(got, "authorization-config"))
}

func TestAnonymousFlagIsDroppedOnlyForAFileThatHasTheSection(t *testing.T) {
	patch := func(section string) string {
		return `
machine: {files: [{op: create, path: /var/a/authn.yaml, content: "{kind: AuthenticationConfiguration, ` + section + `}"}]}
cluster: {apiServer: {extraArgs: {authentication-config: /b/authn.yaml}, extraVolumes: [{hostPath: /var/a, mountPath: /b}]}}`
	}
	assert.Empty(t, apiServerFlag(plan(t, patch("anonymous: {enabled: true}")), "anonymous-auth"))
	assert.Equal(t, "false", apiServerFlag(plan(t, patch("jwt: []")), "anonymous-auth"))
}

func TestAddressFamilies(t *testing.T) {
	for _, test := range []struct{ services, nodeIPs, dns string }{
		{`[10.96.0.0/12]`, "198.51.100.10", "10.96.0.10"},
		{`["fd00:96::/112"]`, "2001:db8::10", "fd00:96::a"},
		{`[10.96.0.0/12, "fd00:96::/112"]`, "198.51.100.10,2001:db8::10", "10.96.0.10,fd00:96::a"},
		{`["fd00:96::/112", 10.96.0.0/12]`, "2001:db8::10,198.51.100.10", "fd00:96::a,10.96.0.10"},
	} {
		node := testconfig.Node(t, machine.TypeControlPlane, "cluster: {network: {serviceSubnets: "+test.services+"}}")
		got, _ := node.Plan()
		bootstrap, _ := node.BootstrapConfig()
		assert.Equal(t, test.nodeIPs, render.FlagValue(got.Services["kubelet"].Args, "node-ip"))
		assert.Equal(t, test.dns, strings.Join(node.KubeletConfig("").ClusterDNS, ","))
		assert.Equal(t, test.dns, strings.Join(bootstrap.DNSServiceIPs, ","))
		assert.Equal(t, node.NodeIPs()[:1], node.EtcdSpec().AdvertisedAddresses)
		for _, subnet := range node.Network.ServiceSubnets {
			assert.Contains(t, got.Components[0].Files.Certificates[0].Hosts, subnet.Addr().Next().String())
		}
	}
}

func TestOneNameForNodeAndMember(t *testing.T) {
	node := testconfig.Node(t, machine.TypeControlPlane)
	node.Host.Hostname = "CP_One.Example.org"
	assert.Equal(t, []string{"cp-one", "cp-one"}, []string{node.Name(), node.EtcdSpec().Name})
	node.Kubelet.RegisterWithFQDN = true
	assert.Equal(t, []string{"cp-one.example.org", "cp-one"}, []string{node.Name(), node.EtcdSpec().Name})
}

func TestLocalNodeLeavesTheKernelAlone(t *testing.T) {
	node := testconfig.Node(t, machine.TypeWorker,
		"machine: {sysctls: {vm.swappiness: '1', net.core.rmem_max: '1', net.ipv4.tcp_fin_timeout: '9'}, kernel: {modules: [{name: zfs}]}}")
	node.Host.SharedKernel = true
	setup, _ := node.HostSetup()
	assert.Empty(t, setup.Modules)
	assert.Equal(t, map[string]string{
		"/proc/sys/net/ipv4/ip_forward": "1", "/proc/sys/net/bridge/bridge-nf-call-iptables": "1", "/proc/sys/net/ipv4/tcp_fin_timeout": "9",
	}, setup.Settings)
}

func TestKubeletLabels(t *testing.T) {
	for labels, want := range map[string]string{
		"rack=a,node-role.kubernetes.io/storage=": `node-labels \(line \d+\): .*node-role.kubernetes.io/storage; put it in machine.nodeLabels`,
		"k8s.io/tier=gold":                        `may not give itself`,
		"rack":                                    `not KEY=VALUE`,
		"rack=a b":                                `not a label`,
		"rack=a, topology.kubernetes.io/zone=z,pool.node.kubernetes.io/x=y,notkubernetes.io/a=b": "",
	} {
		_, findings := load(t, "machine: {kubelet: {extraArgs: {node-labels: '"+labels+"'}}}")
		expectFindings(t, want, findings.Refusals(), labels)
	}
}

func TestNodePortsOverTheNodesOwnAreWarnedOf(t *testing.T) {
	for ports, warned := range map[string]bool{"1-65535": true, "30000-50000": true, "20000-32767": false} {
		_, findings := load(t, "cluster: {apiServer: {extraArgs: {service-node-port-range: "+ports+"}}}")
		assert.Equal(t, warned, strings.Contains(strings.Join(findings.Warnings(), "\n"), "own ports [50000"), ports)
	}
}

func TestTheLimitOnValuesCountsTheWholeConfig(t *testing.T) {
	aliased := func(manifests int) []byte {
		object := "{apiVersion: a/v1, kind: A, metadata: {name: a}, list: &a [" + strings.Repeat("1,", 500) + "], copies: [" + strings.Repeat("*a,", 120) + "]}"
		patch := "cluster:\n  inlineManifests:\n"
		for i := range manifests {
			patch += "    - {name: m" + strconv.Itoa(i) + ", contents: '" + object + "'}\n"
		}
		return testconfig.Text(t, machine.TypeControlPlane, patch)
	}
	_, _, findings := render.Load(aliased(1), testconfig.Host())
	require.NoError(t, findings.Err())

	text := aliased(200)
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	_, _, findings = render.Load(text, testconfig.Host())
	runtime.ReadMemStats(&after)
	expectFindings(t, `^refused cluster.inlineManifests\[8\] \(line \d+\): .*more than 500000 values.*extraManifests\n$`, findings.Refusals(), "")
	assert.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(64<<20), "no manifest is decoded")
}

// Published patches are other people's files, and are kept beside the repository.
func TestPublishedPatches(t *testing.T) {
	const inputs = "../../../shared/inputs"
	if _, err := os.Stat(inputs); err != nil {
		t.Skip("there is no folder of published patches beside the repository")
	}
	paths, err := filepath.Glob(inputs + "/*/*.yaml")
	require.NoError(t, err)
	require.NotEmpty(t, paths)

	refusals := map[string]string{
		"03-denied-extra-arg.yaml": "cluster.scheduler.config", "16-inline-bad-object-silent.yaml": "a-broken",
		"26-kubelet-role-label.yaml": "machine.nodeLabels", "31-hostname-twice.yaml": "remove the HostnameConfig document",
	}
	for _, path := range paths {
		// One sets kernel arguments, as only configs for Talos before 1.12 may.
		_, findings := load(t, "machine: {install: {grubUseUKICmdline: false}}", read(t, path))
		if want, refused := refusals[filepath.Base(path)]; refused {
			assert.ErrorContains(t, findings.Err(), want)
		} else {
			assert.NoError(t, findings.Err(), path)
		}
	}
}

func TestAdmission(t *testing.T) {
	got, findings := load(t, `cluster: {apiServer: {admissionControl: [
  {name: PodSecurity, configuration: {exemptions: {namespaces: [kube-system, storage]}}}, {name: EventRateLimit, configuration: {kind: Configuration}}]}}`)
	require.NoError(t, findings.Err())
	assert.Contains(t, strings.Join(findings.Warnings(), "\n"), "EventRateLimit is configured but stays off; add it to enable-admission-plugins")
	_, findings = load(t, "cluster: {apiServer: {admissionControl: [{name: PodSecurty, configuration: {kind: X}}]}}")
	assert.Contains(t, strings.Join(findings.Warnings(), "\n"), `is called "PodSecurty"`)

	files := got.Components[0].Files.Files
	file := files[slices.IndexFunc(files, func(file hostspec.File) bool { return strings.HasSuffix(file.Path, "admission-control-config.yaml") })]
	assert.Equal(t, 1, strings.Count(string(file.Content), "kube-system"))
}

func FuzzLoad(f *testing.F) {
	f.Add(testconfig.Text(f, machine.TypeWorker))
	f.Add(testconfig.Text(f, machine.TypeControlPlane, read(f, "testdata/everything.patch.yaml")))
	f.Add([]byte("machine: {type: worker}\ncluster: {controlPlane: {endpoint: 'https://a'}}"))
	host := render.Host{Hostname: "fuzz", Addresses: []netip.Addr{netip.MustParseAddr("198.51.100.1")}}
	f.Fuzz(func(t *testing.T, text []byte) {
		cfg, plan, findings := render.Load(text, host)
		require.Equal(t, findings.Err() == nil, plan != nil)
		if plan != nil {
			assert.NotContains(t, preview.Render(plan), "PRIVATE KEY-----\n")
			_, _, again := render.Load(cfg.Text, host)
			assert.NoError(t, again.Err(), "what is stored must load again")
		}
	})
}

// A panic in a render would end the agent's call, or a controller's pass.
func TestDamagedConfigsAreRefusedOrRendered(t *testing.T) {
	text := testconfig.Text(t, machine.TypeControlPlane, read(t, "testdata/everything.patch.yaml"))
	var root yaml.Node
	require.NoError(t, yaml.Unmarshal(text, &root))
	var values []*yaml.Node
	var collect func(*yaml.Node)
	collect = func(node *yaml.Node) {
		for i, child := range node.Content {
			if node.Kind != yaml.MappingNode || i%2 == 1 {
				values = append(values, child)
				collect(child)
			}
		}
	}
	collect(root.Content[0])

	random := rand.New(rand.NewPCG(1, 1))
	for range 150 {
		value, damage := values[random.IntN(len(values))], []string{"null", "''", "{}", "[]", "-1", "{1: .inf}"}[random.IntN(6)]
		var replacement yaml.Node
		require.NoError(t, yaml.Unmarshal([]byte(damage), &replacement))
		original := *value
		*value = *replacement.Content[0]
		damaged, err := yaml.Marshal(&root)
		require.NoError(t, err)
		*value = original

		assert.NotPanics(t, func() {
			if _, plan, _ := render.Load(damaged, testconfig.Host()); plan != nil {
				preview.Render(plan)
			}
		}, "%s on line %d", damage, original.Line)
	}
}

func BenchmarkLoad(b *testing.B) {
	usual := testconfig.Text(b, machine.TypeControlPlane)
	object := "---\n{apiVersion: v1, kind: ConfigMap, metadata: {name: example}, data: {text: " + strings.Repeat("x", 200) + "}}\n"
	large := testconfig.Text(b, machine.TypeControlPlane,
		"cluster: {inlineManifests: [{name: large, contents: "+strconv.Quote(strings.Repeat(object, 9*len(usual)/len(object)))+"}]}")
	for name, text := range map[string][]byte{"usual": usual, "tenfold": large} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				_, _, findings := render.Load(text, testconfig.Host())
				require.NoError(b, findings.Err())
			}
		})
	}
}
