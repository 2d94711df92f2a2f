package api

import (
	"context"
	"crypto/x509"
	"slices"
	"strings"
	"time"

	"github.com/cosi-project/runtime/pkg/resource/meta"
	"github.com/cosi-project/runtime/pkg/safe"
	"github.com/cosi-project/runtime/pkg/state"
	"github.com/siderolabs/talos/pkg/machinery/constants"
	"github.com/siderolabs/talos/pkg/machinery/role"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/tholepin/thole/internal/applylock"
	"github.com/tholepin/thole/internal/pki"
	"github.com/tholepin/thole/internal/resources"
)

const (
	machinePrefix   = "/machine.MachineService/"
	imagePrefix     = "/machine.ImageService/"
	lifecyclePrefix = "/machine.LifecycleService/"
	statePrefix     = "/cosi.resource.State/"
	// anonymousKey is the metadata key that marks a call in maintenance mode or of the host's pool.
	// Only the gateway sets it.
	anonymousKey = "thole-anonymous"
)

// alsoAllowed lists, by method, who may call it besides an administrator.
var alsoAllowed = func() map[string][]role.Role {
	allowed := map[string][]role.Role{}
	grant := func(roles []role.Role, prefix, methods string) {
		for method := range strings.FieldsSeq(methods) {
			allowed[prefix+method] = append(allowed[prefix+method], roles...)
		}
	}
	readers, operators, backup := []role.Role{role.Reader, role.Operator}, []role.Role{role.Operator}, []role.Role{role.EtcdBackup}

	grant(readers, machinePrefix, `Version Hostname ServiceList Logs LogsContainers Containers Stats Events Dmesg ImageList List DiskUsage
		DiskStats Mounts Memory LoadAvg SystemStat CPUInfo CPUFreqStats NetworkDeviceStats Netstat Processes EtcdMemberList EtcdStatus EtcdAlarmList`)
	grant(readers, imagePrefix, "List Verify")
	grant(operators, imagePrefix, "Pull")
	grant(readers, statePrefix, "Get List Watch")
	grant(readers, "/", `cluster.ClusterService/HealthCheck inspect.InspectService/ControllerRuntimeDependencies
		storage.StorageService/Disks time.TimeService/Time time.TimeService/TimeCheck`)
	grant(operators, machinePrefix, `Reboot Shutdown Restart ServiceStart ServiceStop ServiceRestart ImagePull PacketCapture
		EtcdSnapshot EtcdDefragment EtcdAlarmDisarm`)
	grant(backup, machinePrefix, "EtcdMemberList EtcdStatus EtcdAlarmList EtcdSnapshot")
	return allowed
}()

// openInMaintenance are the methods that may be called in maintenance mode.
var openInMaintenance = []string{
	machinePrefix + "ApplyConfiguration", machinePrefix + "Version", "/storage.StorageService/Disks",
	statePrefix + "Get", statePrefix + "List", statePrefix + "Watch", applylock.Method,
}

// caller is what the gateway knows of a call's client.
type caller struct {
	roles role.Set
	// anonymous is set for a client without the cluster's credentials: one in maintenance mode, or
	// the host's pool.
	anonymous, pool bool
	sender          resources.Sender
	// earlierHops are the values of hopsKey that a forwarding node has sent.
	earlierHops []string
}

// authenticate checks a caller's certificate, and that its roles allow the method. The certificate
// is checked at each call, because a connection can outlive both it and its CA.
func (s *Server) authenticate(ctx context.Context, method string) (caller, error) {
	sender := peerOf(ctx)
	chain := sender.Chain
	model := resources.Model.Get(s.view)
	if model == nil {
		// A reset has dropped the config, and the port is about to close. A client that follows the
		// reset retries on this code, and gives up on Unauthenticated.
		return caller{}, status.Error(codes.Unavailable, resources.ErrResetting.Error())
	}
	if len(chain) == 0 {
		return caller{}, status.Error(codes.Unauthenticated, "a client certificate is required")
	}
	if err := pki.VerifyClient(chain, model.Machine.AcceptedCAs, time.Now()); err != nil {
		return caller{}, status.Errorf(codes.Unauthenticated, "check the client certificate: %v", err)
	}
	if !slices.Equal(chain[0].ExtKeyUsage, []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}) {
		return caller{}, status.Error(codes.Unauthenticated, "the client certificate must be for client authentication only")
	}

	roles, _ := role.Parse(chain[0].Subject.Organization)
	var hops []string
	if roles.Includes(role.Impersonator) {
		hops = metadata.ValueFromIncomingContext(ctx, hopsKey)
	}
	if given := metadata.ValueFromIncomingContext(ctx, constants.APIAuthzRoleMetadataKey); roles.Includes(role.Impersonator) && len(given) > 0 {
		roles, _ = role.Parse(given)
	}
	if !roles.Includes(role.Admin) && !slices.ContainsFunc(alsoAllowed[method], roles.Includes) {
		return caller{}, status.Errorf(codes.PermissionDenied, "not authorized: %s is not open to %v", method, roles.Strings())
	}
	return caller{roles: roles, sender: sender, earlierHops: hops}, nil
}

// admitAnonymous authorises a call in maintenance mode.
func (s *Server) admitAnonymous(ctx context.Context, method string) (caller, error) {
	if resources.Model.Get(s.view) != nil {
		return caller{}, status.Error(codes.Unavailable, resources.ErrConfigured.Error())
	}
	if !slices.Contains(openInMaintenance, method) {
		return caller{}, status.Errorf(codes.Unimplemented, "%s is not available in maintenance mode; apply a config first", method)
	}
	return caller{roles: role.MakeSet(role.Reader), anonymous: true, sender: peerOf(ctx)}, nil
}

// rolesOf returns the caller's roles, which the gateway passes to the local server as metadata.
func rolesOf(ctx context.Context) role.Set {
	roles, _ := role.Parse(metadata.ValueFromIncomingContext(ctx, constants.APIAuthzRoleMetadataKey))
	return roles
}

// guardResources makes the state read-only, and limits sensitive resources to administrators. An
// unknown type gets PermissionDenied, which clients read as "not on this node".
func (s *Server) guardResources(ctx context.Context, access state.Access) error {
	if !access.Verb.Readonly() {
		return status.Error(codes.PermissionDenied, "resources are read-only; change the machine config")
	}
	if _, known := s.view.Lookup(meta.NewNamespace(access.ResourceNamespace, meta.NamespaceSpec{}).Metadata()); !known {
		return status.Errorf(codes.PermissionDenied, "this node has no namespace %q", access.ResourceNamespace)
	}
	definition, err := safe.StateGetByID[*meta.ResourceDefinition](ctx, s.node.State, strings.ToLower(access.ResourceType))
	if err != nil || definition.TypedSpec().Type != access.ResourceType {
		return status.Errorf(codes.PermissionDenied, "this node has no resources of type %q", access.ResourceType)
	}
	if definition.TypedSpec().Sensitivity == meta.Sensitive && !rolesOf(ctx).Includes(role.Admin) {
		return status.Errorf(codes.PermissionDenied, "not authorized: %s can hold secrets, and is for %s only", access.ResourceType, role.Admin)
	}
	return nil
}
