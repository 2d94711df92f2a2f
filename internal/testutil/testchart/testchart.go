// Package testchart makes Helm charts for tests, without Helm.
package testchart

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
)

// Archive returns a packaged chart that has one template.
func Archive(t testing.TB, name, version, template string) []byte {
	t.Helper()
	var packed bytes.Buffer
	compressor := gzip.NewWriter(&packed)
	archive := tar.NewWriter(compressor)
	for _, file := range [][2]string{
		{"Chart.yaml", fmt.Sprintf("{apiVersion: v2, name: %q, version: %q}", name, version)}, {"templates/objects.yaml", template},
	} {
		require.NoError(t, archive.WriteHeader(&tar.Header{Name: name + "/" + file[0], Mode: 0o644, Size: int64(len(file[1]))}))
		_, err := archive.Write([]byte(file[1]))
		require.NoError(t, err)
	}
	require.NoError(t, errors.Join(archive.Close(), compressor.Close()))
	return packed.Bytes()
}

// Patch returns a config patch with one HelmChart, given the inside of its spec, in a manifest of the same name.
func Patch(name, spec string) string {
	return fmt.Sprintf("cluster: {inlineManifests: [{name: %s, contents: %q}]}", name, Object(name, spec))
}

// Object returns a HelmChart, given the inside of its spec.
func Object(name, spec string) string {
	return fmt.Sprintf("---\n{apiVersion: thole.dev/v1alpha1, kind: HelmChart, metadata: {name: %s}, spec: {%s}}", name, spec)
}
