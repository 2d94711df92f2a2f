//go:build linux

package cgroups

import (
	"fmt"
	"testing"

	"github.com/moby/sys/mountinfo"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestPlace(t *testing.T) {
	v2 := func(dir string) []Hierarchy { return []Hierarchy{{Mount: Root, Dir: Root + dir, V2: true}} }
	all := []string{"cpuset", "cpu", "io", "memory", "pids"}

	for name, tc := range map[string]struct {
		facts Facts
		want  Plan
		err   string
	}{
		"hybrid goes below the caller everywhere, even with systemd": {
			facts: Facts{Systemd: true, Parents: []Hierarchy{{Mount: "/m", Dir: "/m/job"}, {Mount: "/u", Dir: "/u", V2: true}}},
			want:  Plan{Groups: []Hierarchy{{Mount: "/m", Dir: "/m/job/n"}, {Mount: "/u", Dir: "/u/n", V2: true}}},
		},
		"systemd delegates a scope": {
			facts: Facts{Systemd: true, Parents: v2("/user.slice/session-1.scope")},
			want:  Plan{Groups: v2("/system.slice/n.scope"), Scope: "n.scope"},
		},
		"a chosen parent wins over systemd": {
			facts: Facts{Systemd: true, Chosen: true, Parents: v2("/ci"), SubtreeControl: all},
			want:  Plan{Groups: v2("/ci/n")},
		},
		"the real root enables controllers for its children despite its processes": {
			facts: Facts{Parents: v2(""), SubtreeControl: all},
			want:  Plan{Groups: v2("/n")},
		},
		"a container's cgroup does not": {facts: Facts{Parents: v2("")}, err: "set " + ParentVariable},
		"what is lacking is named": {
			facts: Facts{Chosen: true, Parents: v2("/ci"), SubtreeControl: []string{"cpu", "pids"}},
			err:   "controllers cpuset, memory,",
		},
		"no cgroups": {err: "no cgroup file system"},
	} {
		t.Run(name, func(t *testing.T) {
			plan, err := Place(tc.facts, "n")
			if tc.err != "" {
				require.ErrorContains(t, err, tc.err)
				return
			}
			require.NoError(t, err)
			assert.Equal(t, tc.want, plan)
		})
	}
}

func TestLocate(t *testing.T) {
	mounts := []*mountinfo.Info{
		{Mountpoint: Root, Root: "/", FSType: "tmpfs", VFSOptions: "rw"},
		{Mountpoint: Root + "/cpu,cpuacct", Root: "/", FSType: "cgroup", VFSOptions: "rw,cpu,cpuacct"},
		{Mountpoint: Root + "/cpuset", Root: "/", FSType: "cgroup", VFSOptions: "rw,cpuset"},
		{Mountpoint: Root + "/memory", Root: "/docker/c1", FSType: "cgroup", VFSOptions: "rw,memory"},
		{Mountpoint: Root + "/pids", Root: "/elsewhere", FSType: "cgroup", VFSOptions: "rw,pids"},
		{Mountpoint: Root + "/systemd", Root: "/", FSType: "cgroup", VFSOptions: "rw,xattr,name=systemd"},
		{Mountpoint: Root + "/unified", Root: "/", FSType: "cgroup2", VFSOptions: "rw"},
	}
	assert.Equal(t, []Hierarchy{
		{Mount: Root + "/memory", Dir: Root + "/memory/job"},
		{Mount: Root + "/cpu,cpuacct", Dir: Root + "/cpu,cpuacct"},
		{Mount: Root + "/systemd", Dir: Root + "/systemd/a:b"},
		{Mount: Root + "/unified", Dir: Root + "/unified/x", V2: true},
	}, locate(mounts, "5:rdma:/\n4:pids:/\n3:memory:/docker/c1/job\n2:cpu,cpuacct:/\n1:name=systemd:/a:b\n0::/x\n"))
}

func TestScopeProperties(t *testing.T) {
	// systemd refuses a property of the wrong D-Bus type.
	var got []string
	for _, property := range scopeProperties(42, Limits{CPUs: []int{1, 8}, Memory: 5}) {
		got = append(got, fmt.Sprint(property.Name, " ", property.Value.Signature(), " ", property.Value.Value()))
	}
	assert.Equal(t, []string{
		"PIDs au [42]", "Slice s system.slice", "Delegate b true", "TasksMax t 18446744073709551615", "CollectMode s inactive-or-failed",
		"AllowedCPUs ay [2 1]", "MemoryMax t 5",
	}, got)
}
