package lifecycle

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/zap"

	"github.com/tholepin/thole/internal/host/store"
	"github.com/tholepin/thole/internal/paths"
	"github.com/tholepin/thole/internal/resources"
)

func TestAPurgeDeletesWhatAResetKeeps(t *testing.T) {
	withMachine(t, func(t *testing.T, m *testMachine) {
		m.writeFiles()
		more := []string{paths.Volumes + "/pvc/data", paths.EtcdData + "/member.discarded/db", paths.PodLogs + "/pod/0.log", paths.AuditLogs + "/audit.log"}
		for _, path := range more {
			require.NoError(t, errors.Join(os.MkdirAll(filepath.Dir(m.root+path), 0o700), os.WriteFile(m.root+path, nil, 0o600)))
		}
		var leftovers []error
		m.node.AfterReset = func(left error) error { leftovers = append(leftovers, left); return nil }

		require.NoError(t, m.node.wipe(resources.Lifecycle{}, zap.NewNop()))
		require.NoError(t, os.MkdirAll(m.root+tasks+"/container", 0o700))
		require.NoError(t, m.node.wipe(resources.Lifecycle{Purge: true}, zap.NewNop()))
		for _, path := range more {
			assert.FileExists(t, m.root+path)
		}
		require.NoError(t, os.Remove(m.root+tasks+"/container"))
		require.NoError(t, m.node.wipe(resources.Lifecycle{Purge: true}, zap.NewNop()))
		assert.Equal(t, fmt.Sprintf("[%v some containers could not be stopped <nil>]", errDataKept), fmt.Sprint(leftovers))
		for _, path := range more {
			assert.NoFileExists(t, m.root+path)
		}
		// The fake etcd does not set its data aside.
		assert.Equal(t, []string{paths.EtcdData + "/member", paths.KubeletManifests + "/own-pod.yaml", paths.State + "/" + store.KeepOnResetPrefix + "entry"}, m.filesLeft())
	})
}
