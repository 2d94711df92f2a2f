package lifecycle

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/tholepin/thole/internal/host/etcddata"
	"github.com/tholepin/thole/internal/host/files"
	"github.com/tholepin/thole/internal/paths"
	"github.com/tholepin/thole/internal/resources"
)

// clusterData are the folders that a purge empties, and that a host which was never a node has nothing in.
var clusterData = []string{
	paths.Snapshots, etcddata.Dir{Path: paths.EtcdData}.Discarded(), paths.Volumes, paths.KubeletData, paths.AuditLogs, paths.PodLogs, paths.ContainerLogs,
}

// tasks has a folder for each container that containerd has started and not deleted.
const tasks = paths.ContainerdState + "/io.containerd.runtime.v2.task/k8s.io"

// errDataKept is what an ordinary reset leaves.
var errDataKept = errors.New("a reset keeps etcd's data, its snapshots, the volumes, the images and the logs")

// CheckNoClusterData fails on a host that has data of an earlier cluster, whether or not that was Thole's.
func CheckNoClusterData() error {
	configs, _ := filepath.Glob(fmt.Sprintf(paths.KeptConfig, "*")) // The pattern is valid.
	if found := append(notEmpty("", clusterData), configs...); len(found) > 0 {
		return fmt.Errorf("this host has data of an earlier cluster in %s, which a pool would pass on or delete; move or delete it", strings.Join(found, " and "))
	}
	return nil
}

func notEmpty(root string, dirs []string) []string {
	return slices.DeleteFunc(slices.Clone(dirs), func(dir string) bool {
		entries, err := os.ReadDir(root + dir)
		return len(entries) == 0 && (err == nil || errors.Is(err, fs.ErrNotExist))
	})
}

// purge deletes what an ordinary reset keeps, and fails if anything of the cluster is left. The
// images go too: some are private, and containerd's database keeps the environments of deleted
// containers in its free pages.
func (n *Node) purge() error {
	// Without containerd's state, the next reset could not stop them either.
	if len(notEmpty(n.root, []string{tasks})) > 0 {
		return errors.New("some containers could not be stopped")
	}
	dirs := slices.Concat(clusterData, []string{paths.ContainerdRoot, paths.ContainerdState})
	errs := []error{files.UnmountBelow(n.root + paths.ContainerdState), files.UnmountBelow(n.root + paths.ContainerdRoot + "/tmpmounts")}
	for _, dir := range dirs {
		errs = append(errs, files.Empty(n.root+dir))
	}
	if n.PurgeMore != nil {
		errs = append(errs, n.PurgeMore())
	}
	// The agent has its own log open, as the supervisor of a local node has the console's.
	logs, err := filepath.Glob(n.root + paths.Logs + "/*")
	for _, log := range logs {
		if log == n.root+paths.ServiceLog(resources.AgentService) || log == n.root+paths.ServiceLog("console") {
			errs = append(errs, os.Truncate(log, 0))
		} else {
			errs = append(errs, files.RemoveTree(log))
		}
	}
	for _, dir := range notEmpty(n.root, dirs) {
		errs = append(errs, fmt.Errorf("%s is not empty; nothing behind a mount point is deleted", dir))
	}
	return errors.Join(append(errs, err)...)
}
