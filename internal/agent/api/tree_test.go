package api

import (
	"archive/tar"
	"compress/gzip"
	"errors"
	"io"
	"io/fs"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/siderolabs/talos/pkg/machinery/api/machine"
	"github.com/siderolabs/talos/pkg/machinery/role"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"

	"github.com/tholepin/thole/internal/render"
	"github.com/tholepin/thole/internal/resources"
)

// sampleTree makes a folder that any account can reach, which TMPDIR need not be.
func sampleTree(t *testing.T) string {
	root, err := os.MkdirTemp("/tmp", "tree")
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, os.RemoveAll(root)) })
	require.NoError(t, errors.Join(
		os.MkdirAll(root+"/open/deep", 0o700), os.MkdirAll(root+"/private/inner", 0o700),
		os.WriteFile(root+"/file", []byte("text"), 0o600), os.WriteFile(root+"/open/deep/big", make([]byte, 100_000), 0o600),
		os.Symlink("private", root+"/link"),
	))
	for _, dir := range []string{"", "/open", "/open/deep", "/private/inner"} {
		require.NoError(t, os.Chmod(root+dir, 0o755))
	}
	return root
}

// names lists relative names, and marks those that have an error.
func names(t *testing.T, client machine.MachineServiceClient, request *machine.ListRequest) string {
	entries, err := drain(client.List(callContext(t), request))
	require.NoError(t, err)
	var found []string
	for _, entry := range entries {
		if found = append(found, entry.RelativeName); entry.Error != "" {
			found[len(found)-1] += "!"
		}
	}
	return strings.Join(found, " ")
}

func TestList(t *testing.T) {
	root, admin := sampleTree(t), startControlPlane(t, Node{}).as(role.Admin)
	for want, request := range map[string]*machine.ListRequest{
		". file link open private":                                       {Root: root, RecursionDepth: 9},
		". file link open open/deep private private/inner":               {Root: root, Recurse: true, RecursionDepth: 2},
		". file link open open/deep open/deep/big private private/inner": {Root: root, Recurse: true, RecursionDepth: -1},
		"file link open/deep/big":                                        {Root: root, Recurse: true, Types: []machine.ListRequest_Type{machine.ListRequest_REGULAR, machine.ListRequest_SYMLINK}},
		"file":                                                           {Root: root + "/file"},
		". inner":                                                        {Root: root + "/link"},
	} {
		assert.Equal(t, want, names(t, admin, request))
	}

	entries, err := drain(admin.List(callContext(t), &machine.ListRequest{Root: root}))
	require.NoError(t, err)
	file, link := entries[1], entries[2]
	assert.Equal(t, []any{root + "/file", int64(4), fs.FileMode(0o600), os.Getuid()}, []any{file.Name, file.Size, fs.FileMode(file.Mode), int(file.Uid)})
	assert.Equal(t, "private", link.Link)

	require.NoError(t, os.WriteFile(root+"/private/inner/latin\xe9", nil, 0o600))
	assert.Equal(t, ". latin\uFFFD", names(t, admin, &machine.ListRequest{Root: root + "/private/inner"}))
}

func TestAReaderSeesWhatAnyAccountCould(t *testing.T) {
	root, reader := sampleTree(t), startControlPlane(t, Node{}).as(role.Operator)
	assert.Equal(t, ". file link open open/deep open/deep/big private!", names(t, reader, &machine.ListRequest{Root: root, Recurse: true}))
	// Inside a folder that is not public, a missing path gets the same error as an existing one.
	for _, path := range []string{"/private", "/private/inner", "/private/missing", "/link", "/link/inner", "/open/../private"} {
		_, err := drain(reader.List(callContext(t), &machine.ListRequest{Root: root + path}))
		assertCode(t, codes.PermissionDenied, err, path)
		_, err = drain(reader.DiskUsage(callContext(t), &machine.DiskUsageRequest{Paths: []string{root + path}}))
		assertCode(t, codes.PermissionDenied, err, path)
	}

	require.NoError(t, os.Chmod(root+"/private", 0o711))
	assert.Equal(t, ".", names(t, reader, &machine.ListRequest{Root: root + "/private/inner"}))
	_, err := drain(reader.List(callContext(t), &machine.ListRequest{Root: root + "/private"}))
	assertCode(t, codes.PermissionDenied, err)
}

func TestClusterAPICanTellWhetherANodeIsBootstrapped(t *testing.T) {
	n := startControlPlane(t, Node{})
	entries, err := drain(n.as(role.Admin).List(callContext(t, "nodes", n.ip), &machine.ListRequest{Root: etcdMemberDir}))
	require.NoError(t, err)
	require.Len(t, entries, 1)
	assert.Equal(t, n.ip, entries[0].Metadata.Hostname)
	assert.Contains(t, entries[0].Metadata.Error, "no such file")

	resources.EtcdMembership.Put(n, resources.Membership{})
	assert.Equal(t, etcdMemberDir, n.server.tree(t.Context()).hidden)
	resources.EtcdMembership.Put(n, resources.Membership{Origin: &render.EtcdOrigin{}})
	assert.Empty(t, n.server.tree(t.Context()).hidden)

	root := sampleTree(t)
	var seen []string
	hiding, visit := tree{hidden: root + "/open/deep"}, func(e entry) error { seen = append(seen, e.relative); return nil }
	require.NoError(t, hiding.walk(t.Context(), root+"/open", 0, visit))
	assertCode(t, codes.NotFound, hiding.walk(t.Context(), root+"/open/deep/", 0, visit))
	assertCode(t, codes.NotFound, hiding.walk(t.Context(), root+"/open/deep/big", 0, visit))
	assert.Equal(t, []string{"."}, seen)
}

func TestDiskUsage(t *testing.T) {
	root, admin := sampleTree(t), startControlPlane(t, Node{}).as(role.Admin)
	for want, request := range map[string]*machine.DiskUsageRequest{
		".":                                      {RecursionDepth: 1},
		"open private .":                         {RecursionDepth: 2},
		"open/deep open private/inner private .": {},
		"open/deep/big open/deep open .":         {All: true, Threshold: 100_000},
		"file link private/inner private":        {All: true, Threshold: -99_999},
	} {
		request.Paths = []string{root}
		entries, err := drain(admin.DiskUsage(callContext(t), request))
		require.NoError(t, err)
		var found []string
		for _, entry := range entries {
			if found = append(found, entry.RelativeName); entry.Name == root {
				assert.InDelta(t, 125_000, entry.Size, 25_000)
			}
		}
		assert.Equal(t, want, strings.Join(found, " "))
	}
}

func TestRead(t *testing.T) {
	root, n := sampleTree(t), startControlPlane(t, Node{})
	admin := n.as(role.Admin)
	resources.Boot.Put(n, resources.BootID{ID: "second"})
	for path, want := range map[string]string{
		root + "/file": "text", root + "/open/deep/big": string(make([]byte, 100_000)), bootIDPath: "second\n", "/proc/sys/kernel/ostype": "Linux\n",
	} {
		text, err := download(admin.Read(callContext(t), &machine.ReadRequest{Path: path}))
		assert.NoError(t, err)
		assert.True(t, text == want, "%s reads as %.20q", path, text)
	}

	require.NoError(t, syscall.Mkfifo(root+"/pipe", 0o600))
	for name, want := range map[string]codes.Code{"/missing": codes.NotFound, "/file/below": codes.NotFound, "/open": codes.InvalidArgument, "/pipe": codes.InvalidArgument} {
		_, err := download(admin.Read(callContext(t), &machine.ReadRequest{Path: root + name}))
		assertCode(t, want, err, name)
	}
}

func TestCopy(t *testing.T) {
	root, admin := sampleTree(t), startControlPlane(t, Node{}).as(role.Admin)
	require.NoError(t, syscall.Mkfifo(root+"/pipe", 0o600))
	require.NoError(t, os.Truncate(root+"/open/deep/big", measuredSize+5))
	sizes := func(path string) map[string]int64 {
		text, err := download(admin.Copy(callContext(t), &machine.CopyRequest{RootPath: path}))
		require.NoError(t, err)
		plain, err := gzip.NewReader(strings.NewReader(text))
		require.NoError(t, err)
		found := map[string]int64{}
		for archive := tar.NewReader(plain); ; {
			header, err := archive.Next()
			if errors.Is(err, io.EOF) {
				return found
			}
			require.NoError(t, err)
			found[strings.TrimSpace(header.Name+" "+header.Linkname)] = header.Size
		}
	}

	assert.Equal(t, map[string]int64{
		"file": 4, "link private": 0, "open": 0, "open/deep": 0, "open/deep/big": measuredSize + 5, "private": 0, "private/inner": 0,
	}, sizes(root))
	// stat reports a size of zero for this file.
	assert.Equal(t, map[string]int64{"ostype": int64(len("Linux\n"))}, sizes("/proc/sys/kernel/ostype"))
	_, err := download(admin.Copy(callContext(t), &machine.CopyRequest{RootPath: root + "/missing"}))
	assertCode(t, codes.NotFound, err)
}
