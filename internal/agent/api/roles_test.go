package api

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"testing"

	cosiapi "github.com/cosi-project/runtime/api/v1alpha1"
	"github.com/cosi-project/runtime/pkg/resource/meta"
	"github.com/cosi-project/runtime/pkg/safe"
	cosiclient "github.com/cosi-project/runtime/pkg/state/protobuf/client"
	talosx509 "github.com/siderolabs/crypto/x509"
	"github.com/siderolabs/talos/pkg/machinery/api/machine"
	machinetype "github.com/siderolabs/talos/pkg/machinery/config/machine"
	"github.com/siderolabs/talos/pkg/machinery/role"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
	"google.golang.org/grpc/test/bufconn"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/tholepin/thole/internal/pki"
	"github.com/tholepin/thole/internal/resources"
)

// reachedCode is the answer of withoutMethods's server, and shows that a call passed the gateway.
const reachedCode = codes.Aborted

// withoutMethods replaces the local server with a stub, so that a test can safely call methods such
// as Reset.
func (n *testNode) withoutMethods() *testNode {
	pipe := bufconn.Listen(1 << 10)
	local := grpc.NewServer(grpc.UnknownServiceHandler(func(_ any, stream grpc.ServerStream) error {
		return status.Error(reachedCode, strings.Join(rolesOf(stream.Context()).Strings(), " "))
	}))
	go local.Serve(pipe) //nolint:errcheck // It ends with the test.
	conn, err := grpc.NewClient("passthrough:///local", append(forwarding(), grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return pipe.DialContext(ctx) }))...)
	require.NoError(n.t, err)
	n.t.Cleanup(func() { local.Stop(); _ = conn.Close() })
	n.server.local = conn
	return n
}

func everyMethod(t *testing.T) []string {
	var all []string
	for _, name := range routedServices {
		service, err := protoregistry.GlobalFiles.FindDescriptorByName(protoreflect.FullName(name))
		require.NoError(t, err)
		methods := service.(protoreflect.ServiceDescriptor).Methods()
		for i := range methods.Len() {
			all = append(all, fmt.Sprintf("/%s/%s", name, methods.Get(i).Name()))
		}
	}
	return all
}

func invoke(ctx context.Context, conn *grpc.ClientConn, method string) error {
	return conn.Invoke(ctx, method, &emptypb.Empty{}, &emptypb.Empty{})
}

// reachable returns the names of the methods that a client gets through to.
func reachable(t *testing.T, conn *grpc.ClientConn, refusal codes.Code) []string {
	var names []string
	for _, method := range everyMethod(t) {
		if err := invoke(callContext(t), conn, method); status.Code(err) == reachedCode {
			names = append(names, method[strings.LastIndex(method, "/")+1:])
		} else {
			assertCode(t, refusal, err, method)
		}
	}
	return names
}

func TestEachRoleReachesWhatItDoesOnTalos(t *testing.T) {
	n := newNode(t, "127.0.0.2", freePort(t), Node{}).withoutMethods().configure(machinetype.TypeControlPlane).listen()
	etcd := strings.Fields("EtcdMemberList EtcdStatus EtcdAlarmList")
	// The three methods named List are for files, images and resources.
	reader := slices.Concat(etcd, strings.Fields(`Version Hostname ServiceList Logs LogsContainers Containers Stats Events Dmesg ImageList List DiskUsage
		DiskStats Mounts Memory LoadAvg SystemStat CPUInfo CPUFreqStats NetworkDeviceStats Netstat Processes HealthCheck
		ControllerRuntimeDependencies Disks Time TimeCheck List Verify Get List Watch`))
	operator := slices.Concat(reader, strings.Fields(`EtcdSnapshot Reboot Shutdown Restart ServiceStart ServiceStop ServiceRestart ImagePull Pull
		PacketCapture EtcdDefragment EtcdAlarmDisarm`))

	for who, want := range map[role.Role][]string{
		role.Reader: reader, role.Operator: operator, role.EtcdBackup: slices.Concat(etcd, []string{"EtcdSnapshot"}),
		role.Impersonator: nil, "os:unheard-of": nil, "": nil,
	} {
		assert.ElementsMatch(t, want, reachable(t, n.connect(who), codes.PermissionDenied), "role %q", who)
	}
	assert.Len(t, reachable(t, n.connect(role.Admin), codes.OK), len(everyMethod(t)))
	assert.ElementsMatch(t, append(reader, "EtcdSnapshot"), reachable(t, n.connect(role.Reader, role.EtcdBackup), codes.PermissionDenied))
	assertCode(t, codes.Unimplemented, invoke(callContext(t), n.connect(role.Reader), "/machine.DebugService/ContainerRun"))
}

func TestOnlyAnImpersonatorChoosesItsRoles(t *testing.T) {
	n := newNode(t, "127.0.0.2", freePort(t), Node{}).withoutMethods().configure(machinetype.TypeControlPlane).listen()
	for who, want := range map[role.Role]role.Role{role.Reader: role.Reader, role.Impersonator: role.Admin} {
		err := invoke(callContext(t, "talos-role", string(role.Admin)), n.connect(who), machinePrefix+"Version")
		assert.Equal(t, string(want), status.Convert(err).Message())
	}
	assertCode(t, codes.PermissionDenied, invoke(callContext(t, "talos-role", string(role.Reader)), n.connect(role.Impersonator), machinePrefix+"Read"))
}

func TestOnlyClientCertificatesOfTheClusterGetIn(t *testing.T) {
	n := startControlPlane(t, Node{})
	admin := func(change func(*pki.Request)) []byte {
		request := clientRequest(role.Admin)
		change(&request)
		return issue(t, clusterCA(t), request)
	}
	for name, c := range map[string]struct {
		certificate []byte
		want        codes.Code
	}{
		"ours":            {clientCertificate(t, role.Admin), codes.OK},
		"none":            {nil, codes.Unavailable},
		"foreign":         {issue(t, foreignCA(t), clientRequest(role.Admin)), codes.Unavailable},
		"expired":         {admin(func(r *pki.Request) { r.Lifetime = -1e9 }), codes.Unavailable},
		"a server's":      {admin(func(r *pki.Request) { r.Client, r.Server = false, true }), codes.Unavailable},
		"also a server's": {admin(func(r *pki.Request) { r.Server = true }), codes.Unauthenticated},
	} {
		assertCode(t, c.want, invoke(callContext(t), n.dial(n.server.address, c.certificate), machinePrefix+"Version"), name)
	}
}

func TestAnOpenConnectionDoesNotOutliveItsCA(t *testing.T) {
	n := startControlPlane(t, Node{})
	client := n.as(role.Admin)
	_, err := client.Version(callContext(t), &emptypb.Empty{})
	require.NoError(t, err)

	model := *resources.Model.Get(n)
	model.Machine.AcceptedCAs = []*talosx509.PEMEncodedCertificate{{Crt: foreignCA(t).Crt}}
	resources.Model.Put(n, model)
	_, err = client.Version(callContext(t), &emptypb.Empty{})
	assertCode(t, codes.Unauthenticated, err)
}

func TestACallIsToBeRetriedOnceAResetHasDroppedTheConfig(t *testing.T) {
	_, err := newNode(t, "127.0.0.2", freePort(t), Node{}).server.authenticate(t.Context(), machinePrefix+"Read")
	assertCode(t, codes.Unavailable, err)
}

func TestSensitiveResourcesAreForAdministrators(t *testing.T) {
	n := startControlPlane(t, Node{})
	admin, operator := cosiapi.NewStateClient(n.connect(role.Admin)), cosiapi.NewStateClient(n.connect(role.Operator, role.Reader))
	definitions, err := safe.StateListAll[*meta.ResourceDefinition](t.Context(), n.State)
	require.NoError(t, err)

	var closed []string
	for definition := range definitions.All() {
		spec := definition.TypedSpec()
		request := &cosiapi.ListRequest{Namespace: spec.DefaultNamespace, Type: spec.Type}
		_, err := drain(admin.List(callContext(t), request))
		assert.NoError(t, err, spec.Type)
		if _, err := drain(operator.List(callContext(t), request)); err == nil {
			continue
		}
		name, _, _ := strings.Cut(spec.Type, ".")
		closed = append(closed, name)
		assert.Equal(t, meta.Sensitive, spec.Sensitivity, spec.Type)
		_, err = operator.Get(callContext(t), &cosiapi.GetRequest{Namespace: spec.DefaultNamespace, Type: spec.Type, Id: "any"})
		assertCode(t, codes.PermissionDenied, err, spec.Type)
		_, err = drain(operator.Watch(callContext(t), &cosiapi.WatchRequest{Namespace: spec.DefaultNamespace, Type: spec.Type, Options: &cosiapi.WatchOptions{}}))
		assertCode(t, codes.PermissionDenied, err, spec.Type)
	}
	assert.Subset(t, closed, strings.Fields(`MachineConfigs Models ApiCertificates OSRootSecrets KubernetesRootSecrets EtcdRootSecrets
		KubernetesCredentials ServiceSpecs Manifests BootstrapManifestsConfigs ExtraManifestsConfigs StaticPods`))
	assert.NotContains(t, closed, "Waits")
}

func TestManifestsAreListedOnlyOnceRefreshed(t *testing.T) {
	n := startControlPlane(t, Node{RefreshManifests: func(context.Context, resources.Reader) error { return errors.New("not refreshed") }})
	list := func(who role.Role, kind resources.Ref) error {
		request := &cosiapi.ListRequest{Namespace: kind.Pointer().Namespace(), Type: kind.Pointer().Type()}
		_, err := drain(cosiapi.NewStateClient(n.connect(who)).List(callContext(t), request))
		return err
	}
	assert.ErrorContains(t, list(role.Admin, resources.Manifests), "not refreshed")
	assertCode(t, codes.PermissionDenied, list(role.Reader, resources.Manifests))
	assert.NoError(t, list(role.Admin, resources.ManifestObjects))
}

func TestResourcesCannotBeChangedOrMisspelled(t *testing.T) {
	n := startControlPlane(t, Node{})
	client := cosiapi.NewStateClient(n.connect(role.Admin))
	facts := resources.HostFacts.Pointer()

	_, err := client.Destroy(callContext(t), &cosiapi.DestroyRequest{Namespace: facts.Namespace(), Type: facts.Type(), Id: facts.ID()})
	assertCode(t, codes.PermissionDenied, err)
	assert.NotNil(t, resources.HostFacts.Get(n))
	assert.Error(t, cosiclient.NewAdapter(client).Create(callContext(t), resources.Boot.New(resources.BootID{ID: "forged"})))
	assert.Nil(t, resources.Boot.Get(n))

	for _, request := range []*cosiapi.ListRequest{
		{Namespace: "nowhere", Type: facts.Type()}, {Namespace: facts.Namespace(), Type: "Nothings.talos.dev"}, {Namespace: facts.Namespace(), Type: strings.ToLower(facts.Type())},
	} {
		_, err := drain(client.List(callContext(t), request))
		assertCode(t, codes.PermissionDenied, err, request)
	}
}

func TestAPanicEndsOnlyItsCall(t *testing.T) {
	// This node has no container runtime, not even a client for one.
	client := startControlPlane(t, Node{}).as(role.Admin)
	_, err := client.Containers(callContext(t), &machine.ContainersRequest{Namespace: "k8s.io"})
	assertCode(t, codes.Internal, err)
	_, err = download(client.Logs(callContext(t), &machine.LogsRequest{Namespace: "k8s.io", Id: "a/b:c"}))
	assertCode(t, codes.Internal, err)
	_, err = client.Version(callContext(t), &emptypb.Empty{})
	assert.NoError(t, err)
}
