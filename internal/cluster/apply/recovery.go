package apply

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/tholepin/thole/internal/backup"
	"github.com/tholepin/thole/internal/cluster/member"
	"github.com/tholepin/thole/internal/host/download"
)

// storedPrefix marks a snapshot that is in the file's backups, and latest stands for the newest of those.
const storedPrefix, latest = "s3:", "latest"

// findSnapshot returns the exact name of the snapshot to recover from, and the way to read it.
func (c *Cluster) findSnapshot(ctx context.Context, given string) (name string, open member.Snapshot, err error) {
	if c.newSecrets {
		return "", nil, fmt.Errorf("a snapshot can be read only with its cluster's secrets, and %s does not exist", c.File.SecretsPath())
	}
	wanted, stored := strings.CutPrefix(given, storedPrefix)
	if !stored {
		if _, err := os.Stat(given); err != nil {
			return "", nil, fmt.Errorf("read the snapshot: %w; the newest of the file's backups is %s%s", err, storedPrefix, latest)
		}
		return given, func(context.Context) (io.ReadCloser, error) { return os.Open(given) }, nil
	}
	if c.File.Backups == nil {
		return "", nil, fmt.Errorf("%s has no section backups, which says where %s is", c.File.Path, given)
	}
	bucket, all, err := c.listBackups(ctx)
	if err != nil {
		return "", nil, err
	}
	snapshot, err := chooseSnapshot(all, wanted)
	if err != nil {
		return "", nil, fmt.Errorf("find %s in %s: %w", given, c.File.Backups.URL, err)
	}
	return storedPrefix + snapshot.Name(), func(ctx context.Context) (io.ReadCloser, error) { return bucket.Read(ctx, snapshot) }, nil
}

func (c *Cluster) listBackups(ctx context.Context) (*backup.Bucket, []backup.Snapshot, error) {
	bucket, err := backup.Open(*c.File.Backups, download.Transport(nil, nil))
	if err != nil {
		return nil, nil, err
	}
	all, err := bucket.List(ctx)
	return bucket, all, err
}

// checkEmptyCluster refuses to start a cluster with nothing in it where an earlier one has left
// snapshots. Its own would become the latest, and then replace them.
func (p *Plan) checkEmptyCluster(snapshots int, listErr error, newSecrets bool) {
	switch {
	case snapshots > 0:
		p.Refusals = append(p.Refusals, "this would start an empty cluster, whose snapshots would replace those in the backups; "+
			"add --recover-from s3:latest, or give backups.url another folder")
	case listErr != nil && newSecrets:
		p.Warnings = append(p.Warnings, listErr.Error())
	case listErr != nil:
		p.Refusals = append(p.Refusals, fmt.Sprintf("this would start an empty cluster, and the backups may have snapshots of an earlier one: %v; "+
			"if only the nodes reach them, add that section after the first apply", listErr))
	}
}

func chooseSnapshot(all []backup.Snapshot, wanted string) (backup.Snapshot, error) {
	var names []string
	for _, snapshot := range slices.Backward(all) {
		if wanted == latest || wanted == snapshot.Name() {
			return snapshot, nil
		}
		names = append(names, storedPrefix+member.Printable(snapshot.Name()))
	}
	if names == nil {
		return backup.Snapshot{}, errors.New("there are no snapshots")
	}
	return backup.Snapshot{}, fmt.Errorf("there is no such snapshot; there are:\n  %s", strings.Join(names, "\n  "))
}

// removeRestored deals with the Nodes of a snapshot whose hosts are gone, and which would keep the cluster unhealthy.
func (r *run) removeRestored(ctx context.Context) error {
	if r.plan.snapshot == nil {
		return nil
	}
	var s *survey
	if err := r.step(ctx, r.File.Name, "read the snapshot's Nodes", func(ctx context.Context, progress member.Progress) (err error) {
		if _, err := r.servers(r.plan.survey, nil).AwaitNodes(ctx, progress); err != nil {
			return err
		}
		if s, err = r.survey(ctx); err != nil {
			return err
		}
		return s.kubernetesErr
	}); err != nil {
		return err
	}
	for _, other := range s.others {
		if other.answers || other.object == nil {
			continue
		}
		n := decideOther(other, false)
		if !r.plan.options.Prune && other.successor == "" {
			return fmt.Errorf("the cluster is recovered, and has the Node %s, which is not in the file and does not answer; "+
				"run 'thole apply --prune' once that is not Ready", n)
		}
		if err := r.deleteNode(ctx, n, r.servers(s, nil), other.object.Name); err != nil {
			return err
		}
	}
	return nil
}
