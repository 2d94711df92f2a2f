//go:build linux

package doctor

import (
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"
	"testing"
	"testing/fstest"
	"time"

	"github.com/siderolabs/crypto/x509"
	"github.com/siderolabs/talos/pkg/machinery/config/machine"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tholepin/thole/internal/host/firewall"
	"github.com/tholepin/thole/internal/host/links"
	"github.com/tholepin/thole/internal/paths"
	"github.com/tholepin/thole/internal/pki"
	"github.com/tholepin/thole/internal/testutil/testconfig"
)

func healthyHost() facts {
	host := facts{
		root: true, now: time.Now(),
		kernel:  kernel{release: "6.1.0-18-amd64", modules: map[string]availability{tun.module: loadable}},
		cgroups: cgroups{controllers: []string{"cpuset", "cpu", "io", "memory", "pids"}},
		disks:   []disk{{folders: []string{paths.Data, paths.KubeletData}, free: 50 * gib, total: 100 * gib}},
	}
	for _, f := range features {
		host.kernel.modules[f.module] = loadable
	}
	connect(&host, "eth0", "198.51.100.10/24")
	connect(&host, "docker0", "172.17.0.1/16")
	return host
}

func connect(host *facts, link, address string) {
	prefix := netip.MustParsePrefix(address)
	host.network.links = append(host.network.links, links.Link{Name: link, Addresses: []netip.Prefix{prefix}})
	host.network.routes = append(host.network.routes, route{to: prefix.Masked(), link: link, direct: true})
}

func routeTo(host *facts, subnet, link string) {
	host.network.routes = append(host.network.routes, route{to: netip.MustParsePrefix(subnet), link: link})
}

func listen(host *facts, protocol string, number uint16, name string) {
	host.listeners = append(host.listeners, listener{socket{protocol, number}, process{42, name}})
}

func TestEvaluate(t *testing.T) {
	subject := func(typ machine.Type, patches ...string) Subject {
		return Subject{Model: testconfig.Node(t, typ, patches...).Model}
	}
	var (
		noConfig Subject
		plane    = subject(machine.TypeControlPlane)
		worker   = subject(machine.TypeWorker)
		meshed   = subject(machine.TypeWorker, "machine: {network: {kubespan: {enabled: true}}}")
		ownCNI   = subject(machine.TypeWorker, "cluster: {network: {cni: {name: none}}}")
		moved    = subject(machine.TypeControlPlane, "cluster: {controlPlane: {localAPIServerPort: 7443}}")

		iptables = subject(machine.TypeControlPlane, "cluster: {proxy: {mode: iptables}}")
		logins   = subject(machine.TypeWorker, "machine: {registries: {config: {a.example: {auth: {username: a, password: b}}}}}")
		proxyAt  = func(tag string) Subject {
			return subject(machine.TypeControlPlane, "cluster: {proxy: {image: 'registry.k8s.io/kube-proxy:"+tag+"'}}")
		}
		linux510    = func(f *facts) { f.kernel.release = "5.10.0-28-amd64" }
		newNft      = func(f *facts) { f.programs.nft = "1.1.3" }
		fewWatchers = func(f *facts) { f.inotify = map[string]uint64{"max_user_instances": 128, "max_user_watches": 65536} }
	)
	signedBy := func(authority *x509.PEMEncodedCertificateAndKey) func(*facts) {
		ca, err := pki.ParseCA(authority)
		require.NoError(t, err)
		issued, err := ca.Issue(pki.Request{CommonName: "system:node:a", Client: true, Lifetime: time.Hour}, time.Now())
		require.NoError(t, err)
		return func(f *facts) { f.otherInstalls.kubeletCertificate = issued }
	}
	runningNode := func(f *facts) {
		for _, p := range noConfig.ports() {
			listen(f, p.protocol, p.number, p.listenerName)
		}
		connect(f, "thole-pods", "10.244.1.1/24")
		routeTo(f, "10.244.2.0/24", "eth0")
		routeTo(f, "10.244.3.0/26", "")
		signedBy(testconfig.Secrets(t).Certs.Etcd)(f)
		f.configured, f.otherInstalls.etcdData = true, true
	}

	for name, test := range map[string]struct {
		subject Subject
		change  func(*facts)
		want    string
	}{
		"a healthy host":                   {plane, func(*facts) {}, ""},
		"a healthy host, with no config":   {noConfig, func(*facts) {}, ""},
		"a node's own things":              {plane, runningNode, ""},
		"another program on a node's port": {plane, func(f *facts) { runningNode(f); listen(f, "tcp", 6443, "haproxy") }, "error port-6443-tcp"},
		"a node, without root":             {noConfig, func(f *facts) { f.root, f.configured = false, true; listen(f, "tcp", 10250, "") }, "note not-root"},
		"an agent that awaits a config":    {plane, func(f *facts) { listen(f, "tcp", 50000, agentName) }, ""},
		"an old kernel":                    {worker, func(f *facts) { f.kernel.release = "4.18.0-553.el8_10.x86_64" }, "error kernel-version"},
		"no VXLAN":                         {worker, func(f *facts) { f.kernel.modules["vxlan"] = missing }, "error kernel-vxlan"},
		"no VXLAN, and another CNI":        {ownCNI, func(f *facts) { f.kernel.modules["vxlan"] = missing }, ""},
		"no VXLAN, and no config":          {noConfig, func(f *facts) { f.kernel.modules["vxlan"] = missing }, "warning kernel-vxlan"},
		"a mesh in userspace":              {meshed, func(f *facts) { f.kernel.modules["wireguard"] = missing }, ""},
		"no way to a mesh":                 {meshed, func(f *facts) { f.kernel.modules["wireguard"], f.kernel.modules["tun"] = missing, missing }, "error kernel-wireguard"},
		"a kernel that says nothing":       {meshed, func(f *facts) { f.kernel.modules, f.unread = nil, []string{"kernel features"} }, "note not-examined"},
		"no modprobe":                      {worker, func(f *facts) { f.programs.missing = []string{"modprobe"} }, "error program-modprobe"},
		"no memory controller, on v1": {worker, func(f *facts) {
			f.cgroups = cgroups{true, v1Controllers("3:cpu,cpuacct:/\n2:cpuset:/\n1:pids:/a:b\n0::/\n")}
		}, "error cgroup-memory, warning cgroup-v1"},
		"two firewalls": {worker, func(f *facts) {
			f.blockers = []firewall.Blocker{{Firewall: "inet filter input", Manual: true}, {Firewall: "ufw"}}
		}, "warning firewall, note firewall"},
		"swap":                         {worker, func(f *facts) { f.swap = gib }, "warning swap"},
		"a drifting clock":             {worker, func(f *facts) { f.clockUnsynced = true }, "warning clock"},
		"a clock before the CA":        {worker, func(f *facts) { f.now = time.Unix(0, 0) }, "error clock"},
		"a full disk":                  {worker, func(f *facts) { f.disks[0].free = gib / 2 }, "error disk-thole-space"},
		"a disk that causes evictions": {worker, func(f *facts) { f.disks[0].free = 12 * gib }, "warning disk-thole-space"},
		"noexec":                       {worker, func(f *facts) { f.disks[0].noExec = true }, "error disk-thole-kind"},
		"overlayfs":                    {worker, func(f *facts) { f.disks[0].kind = "overlayfs" }, "error disk-thole-kind"},
		"missing programs":             {worker, func(f *facts) { f.programs.missing = []string{"iptables", "mount"} }, "error program-mount, warning program-iptables"},
		"no plugins, and another CNI":  {ownCNI, func(f *facts) { f.programs.plugins = "find bridge" }, ""},
		"no plugins":                   {worker, func(f *facts) { f.programs.plugins = "find bridge" }, "error program-cni"},
		"Debian 12's containerd": {worker, func(f *facts) {
			f.programs.runtime = "use containerd: it is version 1.6.20; install containerd 2"
		}, "error program-runtime"},
		"musl": {worker, func(f *facts) { f.programs.missingLoader = glibcLoaders["amd64"] }, "error glibc"},
		"k3s":  {worker, func(f *facts) { f.otherInstalls.processes = []process{{7, "k3s-agent"}} }, "error other-kubernetes"},
		"etcd beside a worker": {worker, func(f *facts) {
			f.otherInstalls = otherInstalls{processes: []process{{7, "etcd"}}, etcdData: true}
			listen(f, "tcp", 2379, "etcd")
		}, ""},
		"etcd beside a control plane": {plane, func(f *facts) {
			f.otherInstalls = otherInstalls{processes: []process{{7, "etcd"}}, etcdData: true}
			listen(f, "tcp", 2379, "etcd")
		}, "error other-etcd-data, error port-2379-tcp, warning other-etcd"},
		"kubeadm's pods":                  {noConfig, func(f *facts) { f.otherInstalls.staticPods = []string{"etcd.yaml"} }, "warning other-static-pods"},
		"another cluster's kubelet":       {worker, signedBy(testconfig.Secrets(t).Certs.Etcd), "error other-kubelet-data"},
		"this cluster's kubelet":          {worker, signedBy(testconfig.Secrets(t).Certs.K8s), ""},
		"a port that the config avoids":   {moved, func(f *facts) { listen(f, "tcp", 6443, "haproxy"); listen(f, "udp", 7443, "a") }, ""},
		"a port that the config chooses":  {moved, func(f *facts) { listen(f, "tcp", 7443, "haproxy") }, "error port-7443-tcp"},
		"another WireGuard":               {meshed, func(f *facts) { listen(f, "udp", 51820, "") }, "error port-51820-udp"},
		"a LAN among the Services":        {worker, func(f *facts) { connect(f, "eth1", "10.100.0.5/24") }, "error subnet-serviceSubnets-ipv4"},
		"the same, with no config":        {noConfig, func(f *facts) { connect(f, "eth1", "10.100.0.5/24") }, "warning subnet-serviceSubnets-ipv4"},
		"an old cluster's bridge":         {worker, func(f *facts) { connect(f, "cni0", "10.244.0.1/24") }, "error subnet-podSubnets-ipv4"},
		"pods on the LAN, by their CNI":   {ownCNI, func(f *facts) { connect(f, "eth1", "10.244.0.5/24") }, "warning subnet-podSubnets-ipv4"},
		"a VPN over both, on a node":      {plane, func(f *facts) { runningNode(f); routeTo(f, "10.0.0.0/8", "tun0") }, "warning subnet-podSubnets-ipv4, warning subnet-serviceSubnets-ipv4"},
		"Linux 5.10":                      {plane, linux510, "error kernel-version"},
		"Linux 5.10, and a worker":        {worker, linux510, "warning kernel-version"},
		"Linux 5.10, and iptables":        {iptables, linux510, ""},
		"Linux 5.10, and a mode by flag":  {subject(machine.TypeControlPlane, "cluster: {proxy: {extraArgs: {proxy-mode: ipvs}}}"), linux510, ""},
		"Linux 5.10, and no kube-proxy":   {subject(machine.TypeControlPlane, "cluster: {proxy: {disabled: true}}"), linux510, ""},
		"Debian 12's nft":                 {plane, func(f *facts) { f.programs.nft = "1.0.6" }, ""},
		"Debian 13's nft":                 {proxyAt("v1.34.3"), newNft, "warning kube-proxy-nft"},
		"Debian 13's nft, and 1.36.0":     {proxyAt("v1.36.0"), newNft, "warning kube-proxy-nft"},
		"Debian 13's nft, and 1.36.8":     {proxyAt("v1.36.8"), newNft, ""},
		"Debian 13's nft, and 1.38.0":     {proxyAt("v1.38.0"), newNft, ""},
		"Debian 13's nft, and iptables":   {iptables, newNft, ""},
		"SELinux":                         {worker, func(f *facts) { f.selinuxEnforces = true }, "warning selinux"},
		"a resolver on loopback":          {worker, func(f *facts) { f.noResolver = true }, "warning resolver"},
		"the same, and one in the config": {subject(machine.TypeWorker, "machine: {network: {nameservers: [192.0.2.53]}}"), func(f *facts) { f.noResolver = true }, ""},
		"containerd 2.4":                  {worker, func(f *facts) { f.programs.containerd = "2.4.0" }, ""},
		"containerd 2.4, and logins":      {logins, func(f *facts) { f.programs.containerd = "2.4.0-rc.1" }, "warning registry-logins"},
		"containerd 2.3, and logins":      {logins, func(f *facts) { f.programs.containerd = "2.3.7" }, ""},
		"few inotify instances":           {Subject{LocalClusters: true}, fewWatchers, "warning inotify-max_user_instances"},
		"the same, for a node":            {worker, fewWatchers, ""},
		"an account with etcd's number":   {plane, func(f *facts) { f.users.sharedWith = []string{"ada"} }, "error users-shared"},
		"the same, on a worker":           {worker, func(f *facts) { f.users.sharedWith = []string{"ada"} }, ""},
		"the first release's users":       {plane, func(f *facts) { runningNode(f); f.users.legacy = true }, "warning users-legacy"},
		"the machine around a local node": {
			Subject{Model: plane.Model, SharedKernel: true}, func(f *facts) { f.swap, f.clockUnsynced, f.cgroups.v1, f.disks[0].free = gib, true, true, 0 }, "",
		},
	} {
		t.Run(name, func(t *testing.T) {
			host := healthyHost()
			test.change(&host)
			var got []string
			for _, finding := range test.subject.evaluate(host) {
				got = append(got, string(finding.Severity)+" "+finding.ID)
				assert.NotEmpty(t, finding.Remedy, finding.ID)
			}
			assert.Equal(t, test.want, strings.Join(got, ", "))
		})
	}
}

func TestReadKernel(t *testing.T) {
	root := fstest.MapFS{"proc/sys/kernel/osrelease": {Data: []byte("6.1.0\n")}, "sys/module/overlay/refcnt": {}}
	k, err := readKernel(root)
	require.ErrorContains(t, err, "there is no /lib/modules/6.1.0")
	assert.Equal(t, map[string]availability{"overlay": present}, k.modules)

	root["boot/config-6.1.0"] = &fstest.MapFile{Data: []byte("#\nCONFIG_VETH=y\nCONFIG_VXLAN=m\nCONFIG_TUN=m\n")}
	root["lib/modules/6.1.0/modules.builtin"] = &fstest.MapFile{Data: []byte("kernel/net/netfilter/nf_nat.ko\n")}
	root["lib/modules/6.1.0/modules.dep"] = &fstest.MapFile{Data: []byte("kernel/drivers/net/vxlan/vxlan.ko.zst: kernel/net/ipv4/udp_tunnel.ko.zst\n")}
	k, err = readKernel(root)
	require.NoError(t, err)
	assert.Subset(t, k.modules, map[string]availability{"veth": present, "nf_nat": present, "vxlan": loadable, "tun": missing, "wireguard": missing})
}

func TestFindListeners(t *testing.T) {
	tcp, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	require.NoError(t, err)
	defer tcp.Close()
	udp, err := net.ListenUDP("udp", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1)})
	require.NoError(t, err)
	defer udp.Close()
	bound := []port{{socket: socket{"tcp", tcp.Addr().(*net.TCPAddr).AddrPort().Port()}}, {socket: socket{"udp", udp.LocalAddr().(*net.UDPAddr).AddrPort().Port()}}}

	found, err := findListeners(bound)
	require.NoError(t, err)
	for _, p := range bound {
		assert.Contains(t, found, listener{p.socket, process{os.Getpid(), "doctor.test"}})
	}
}

func TestFoldersThatAreYetToBeMadeShareTheirParentsDisk(t *testing.T) {
	dir := t.TempDir()
	disks, err := readDisks([]string{dir + "/a/b", dir, "/proc"})
	require.NoError(t, err)
	require.Len(t, disks, 2)
	assert.Equal(t, []string{dir + "/a/b", dir}, disks[0].folders)
	assert.NotZero(t, disks[0].total)
}

func TestAMissingModuleNamesItsPackage(t *testing.T) {
	for _, test := range []struct{ release, system, want string }{
		{"6.12.0-55.9.1.el10_0.x86_64", "ID=\"rocky\"\n", "dnf install kernel-modules-extra-6.12.0-55.9.1.el10_0.x86_64"},
		{"6.8.0-1004-raspi", "NAME=\"Ubuntu\"\nID=ubuntu\n", "apt install linux-modules-extra-6.8.0-1004-raspi"},
		{"6.1.0-18-amd64", "ID=debian\n", ""},
	} {
		k, err := readKernel(fstest.MapFS{
			"proc/sys/kernel/osrelease": {Data: []byte(test.release)}, "etc/os-release": {Data: []byte(test.system)},
			"boot/config-" + test.release: {Data: []byte("#\nCONFIG_BRIDGE_NETFILTER=m\n")},
		})
		require.NoError(t, err)
		found := Subject{}.checkKernel(facts{kernel: k})
		i := slices.IndexFunc(found, func(f Finding) bool { return f.ID == "kernel-br_netfilter" })
		require.NotEqual(t, -1, i)
		assert.Equal(t, test.want, strings.Join(found[i].Commands, ""))
	}
}

func TestReadSettings(t *testing.T) {
	root := fstest.MapFS{"proc/sys/fs/inotify/max_user_instances": {Data: []byte("128\n")}}
	assert.Equal(t, map[string]uint64{"max_user_instances": 128}, readInotify(root))
	assert.False(t, readSELinux(root))
	for mode, want := range map[string]bool{"0": false, "1": true} {
		assert.Equal(t, want, readSELinux(fstest.MapFS{"sys/fs/selinux/enforce": {Data: []byte(mode)}}))
	}
}

func TestSharers(t *testing.T) {
	const ranges = "usual:100000:65536\nbelow:65000:521\nwide:65000:522\n#old:1:100000\nabove:65525:10\nbroken\n"
	assert.Equal(t, []string{"ada", "wide (in /etc/subuid)"}, sharers([]string{"ada:x:65524:100::/home/ada:/bin/sh"}, ranges))
}
