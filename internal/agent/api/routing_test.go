package api

import (
	"testing"

	"github.com/siderolabs/talos/pkg/machinery/api/machine"
	machinetype "github.com/siderolabs/talos/pkg/machinery/config/machine"
	"github.com/siderolabs/talos/pkg/machinery/role"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/tholepin/thole/internal/pki"
	"github.com/tholepin/thole/internal/resources"
)

func TestRouting(t *testing.T) {
	port := freePort(t)
	endpoint := newNode(t, "127.0.0.2", port, Node{}).configure(machinetype.TypeControlPlane).listen()
	worker := newNode(t, "127.0.0.3", port, Node{}).configure(machinetype.TypeWorker).listen()
	down := newNode(t, "127.0.0.4", port, Node{})
	admin := endpoint.as(role.Admin)

	t.Run("one target", func(t *testing.T) {
		for _, c := range []struct {
			want     string
			metadata []string
		}{
			{"host-2", nil},
			{"host-2", []string{"node", endpoint.ip}},
			{"host-3", []string{"node", worker.ip}},
			{"host-3", []string{"node", "[::ffff:127.0.0.3]"}},
			{"host-2", []string{"node", worker.ip, forwardedKey, "another node"}},
		} {
			reply, err := admin.Hostname(callContext(t, c.metadata...), &emptypb.Empty{})
			require.NoError(t, err, c.metadata)
			require.Len(t, reply.Messages, 1)
			assert.Equal(t, c.want, reply.Messages[0].Hostname, c.metadata)
			assert.Nil(t, reply.Messages[0].Metadata, c.metadata)
		}
		assertCode(t, codes.Unavailable, invoke(callContext(t, "node", down.ip), endpoint.connect(role.Admin), machinePrefix+"Hostname"))
	})

	t.Run("answers bear the names that the client gave", func(t *testing.T) {
		reply, err := admin.Hostname(callContext(t, "nodes", "HOST-2", "nodes", worker.ip, "nodes", down.ip, "node", "overruled:1"), &emptypb.Empty{})
		require.NoError(t, err)
		answers := map[string]string{}
		for _, message := range reply.Messages {
			if answers[message.Metadata.Hostname] = message.Hostname; message.Metadata.Error != "" {
				answers[message.Metadata.Hostname] = codes.Code(message.Metadata.Status.Code).String()
			}
		}
		assert.Equal(t, map[string]string{"HOST-2": "host-2", worker.ip: "host-3", down.ip: "Unavailable"}, answers)
	})

	t.Run("so does each message of a stream", func(t *testing.T) {
		entries, err := drain(admin.List(callContext(t, "nodes", endpoint.ip, "nodes", worker.ip, "nodes", down.ip), &machine.ListRequest{Root: sampleTree(t)}))
		require.NoError(t, err)
		counts := map[string]int{}
		for _, entry := range entries {
			counts[entry.Metadata.Hostname]++
			assert.Equal(t, entry.Metadata.Hostname == down.ip, entry.Metadata.Error != "")
		}
		assert.Equal(t, map[string]int{endpoint.ip: 5, worker.ip: 5, down.ip: 1}, counts)
	})

	t.Run("the caller's roles travel with the call", func(t *testing.T) {
		private := &machine.ListRequest{Root: sampleTree(t) + "/private"}
		_, err := drain(admin.List(callContext(t, "node", worker.ip), private))
		assert.NoError(t, err)
		_, err = drain(endpoint.as(role.Reader).List(callContext(t, "node", worker.ip, "talos-role", string(role.Admin)), private))
		assertCode(t, codes.PermissionDenied, err)
	})

	t.Run("a worker answers only for itself", func(t *testing.T) {
		conn := worker.connect(role.Admin)
		assert.NoError(t, invoke(callContext(t, "node", worker.ip), conn, machinePrefix+"Hostname"))
		assertCode(t, codes.PermissionDenied, invoke(callContext(t, "node", endpoint.ip), conn, machinePrefix+"Hostname"))
		assertCode(t, codes.Unimplemented, invoke(callContext(t), conn, machinePrefix+"Kubeconfig"))
	})

	t.Run("bad targets", func(t *testing.T) {
		conn := endpoint.connect(role.Admin)
		for _, metadata := range [][]string{{"node", endpoint.ip, "node", worker.ip}, {"node", worker.server.address}, {"nodes", "a b"}, {"nodes", ""}} {
			assertCode(t, codes.InvalidArgument, invoke(callContext(t, metadata...), conn, machinePrefix+"Hostname"), metadata)
		}
		assertCode(t, codes.InvalidArgument, invoke(callContext(t, "nodes", endpoint.ip), conn, statePrefix+"Get"))
	})

	t.Run("a target must prove its name", func(t *testing.T) {
		certs := *resources.APICerts.Get(worker)
		for _, certificate := range [][]byte{
			issue(t, foreignCA(t), pki.Request{Hosts: []string{worker.ip}, Server: true, Lifetime: pki.Day}),
			issue(t, clusterCA(t), pki.Request{Hosts: []string{down.ip}, Server: true, Lifetime: pki.Day}),
		} {
			certs.Server = pki.Split(certificate)
			resources.APICerts.Put(worker, certs)
			_, err := admin.Hostname(callContext(t, "node", worker.ip), &emptypb.Empty{})
			assert.ErrorContains(t, err, "x509: ")
		}
	})
}
