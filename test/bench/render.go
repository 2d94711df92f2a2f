//go:build e2e && long && linux

package main

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"time"
)

const renderings = 11

// timeRendering times the whole of "thole render", the start of the program included.
func timeRendering(ctx context.Context, s *session) error {
	const largeConfig = workDir + "/large.yaml"
	if err := generateConfigs(ctx, "198.51.100.10:6443"); err != nil {
		return err
	}
	usual, err := os.ReadFile(controlPlaneConfig)
	if err != nil {
		return err
	}
	large := usual
	for parts := 1; len(large) < 10*len(usual); parts++ {
		patch, err := patchOfSize(parts)
		if err != nil {
			return err
		}
		if large, err = patchedConfig(patch); err != nil {
			return err
		}
	}
	if err := os.WriteFile(largeConfig, large, 0o600); err != nil {
		return err
	}

	figures := []figure{{"render_usual_size", "kB", float64(len(usual)) / 1000}, {"render_tenfold_size", "kB", float64(len(large)) / 1000}}
	for range renderings {
		for _, config := range [][2]string{{"render_usual", controlPlaneConfig}, {"render_tenfold", largeConfig}} {
			began := time.Now()
			if err := command(ctx, tholeBinary, "render", config[1], "--node-ip", "198.51.100.10"); err != nil {
				return err
			}
			figures = append(figures, milliseconds(config[0], time.Since(began)))
		}
	}
	return s.finish(rendering, figures...)
}

// patchOfSize returns a patch with that many each of manifests, static pods, labels and mirrors.
func patchOfSize(parts int) (string, error) {
	var manifests, pods, labels, mirrors []string
	for i := range parts {
		name := fmt.Sprint("app-", i)
		pod, err := json.Marshal(appPod(name, name))
		if err != nil {
			return "", err
		}
		pods = append(pods, fmt.Sprintf(`{apiVersion: v1, kind: Pod, metadata: {name: %s}, spec: {containers: [{name: app, image: "registry.example/%[1]s:1"}]}}`, name))
		manifests = append(manifests, fmt.Sprintf(`{name: %s, contents: %q}`, name, pod))
		labels = append(labels, fmt.Sprintf(`example.com/%s: "yes"`, name))
		mirrors = append(mirrors, fmt.Sprintf(`%s.example: {endpoints: ["https://mirror.example/%[1]s"]}`, name))
	}
	join := func(items []string) string { return strings.Join(items, ", ") }
	return fmt.Sprintf("machine: {pods: [%s], nodeLabels: {%s}, registries: {mirrors: {%s}}}\ncluster: {inlineManifests: [%s]}",
		join(pods), join(labels), join(mirrors), join(manifests)), nil
}
