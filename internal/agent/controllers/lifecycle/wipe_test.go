package lifecycle

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tholepin/thole/internal/host/files"
	"github.com/tholepin/thole/internal/host/store"
	"github.com/tholepin/thole/internal/paths"
	"github.com/tholepin/thole/internal/resources"
)

var (
	nodeData = []string{
		paths.KubeletClientCert, paths.KubeletData + "/pods/uid/volumes/secret", paths.ControlPlane + "/kube-apiserver/key.pem",
		paths.KubeletCA, paths.EtcdClientCert, paths.RuntimeConfig + "/config.toml",
	}
	storedState = []string{paths.State + "/config.yaml"}
	neverWiped  = []string{
		paths.ContainerdRoot + "/image", paths.ServiceLog("kubelet"), paths.Snapshots + "/etcd.db", paths.EtcdData + "/member",
		paths.KubeletManifests + "/own-pod.yaml", paths.State + "/" + store.KeepOnResetPrefix + "entry",
	}
	allFiles = slices.Concat(nodeData, storedState, neverWiped)
)

func (m *testMachine) writeFiles() {
	for _, path := range allFiles {
		require.NoError(m.t, errors.Join(os.MkdirAll(filepath.Dir(m.root+path), 0o700), os.WriteFile(m.root+path, nil, 0o600)))
	}
}

func (m *testMachine) filesLeft() []string {
	return slices.DeleteFunc(slices.Clone(allFiles), func(path string) bool { return !files.Exists(m.root + path) })
}

func TestWhatAnActionWipes(t *testing.T) {
	for name, left := range map[string][]string{
		"reboot": allFiles, "shutdown": allFiles, "reset of data": slices.Concat(storedState, neverWiped), "reset": neverWiped, "forced reset": neverWiped,
	} {
		t.Run(name, func(t *testing.T) {
			withMachine(t, func(t *testing.T, m *testMachine) {
				m.writeFiles()
				intent := actions[name].intent
				m.run(intent)
				assert.Equal(t, allFiles, m.filesLeft(), "nothing is wiped while the controllers run")
				m.restartAgent()
				assert.Equal(t, left, m.filesLeft())
				assert.Equal(t, intent.Action == resources.Reset && !intent.KeepConfig, m.node.WasReset())
				assert.False(t, m.node.Resetting())
			})
		})
	}
}

func TestAWipeDoesNotFollowASymlinkOutOfAVolume(t *testing.T) {
	withMachine(t, func(t *testing.T, m *testMachine) {
		m.writeFiles()
		require.NoError(t, os.Symlink(m.root+paths.Snapshots, m.root+paths.KubeletData+"/pods/uid/volumes/link"))
		require.NoError(t, m.node.Wipe())
		assert.Equal(t, neverWiped, m.filesLeft())
	})
}

func TestAWipeThatCannotSetEtcdAsideIsRepeated(t *testing.T) {
	withMachine(t, func(t *testing.T, m *testMachine) {
		m.writeFiles()
		m.run(gracefulReset)
		m.failures[forgotEtcd] = errors.New("read-only")
		require.EqualError(t, m.startAgent(), "finish the reset: read-only")
		assert.Equal(t, allFiles, m.filesLeft())

		clear(m.failures)
		m.restartAgent()
		assert.Equal(t, neverWiped, m.filesLeft())
	})
}

func TestAChangeThatCannotBeUndoneDoesNotStopAWipe(t *testing.T) {
	withMachine(t, func(t *testing.T, m *testMachine) {
		m.writeFiles()
		m.failures[undidChanges] = errors.New("busy")
		m.run(gracefulReset)
		m.restartAgent()
		assert.Equal(t, []string{"remove the node's data: busy"}, m.reported)
		assert.Equal(t, neverWiped, m.filesLeft())
		assert.False(t, m.node.Resetting())
	})
}
