//go:build e2e && long && linux

package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/siderolabs/talos/pkg/machinery/client"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tholepin/thole/internal/paths"
	"github.com/tholepin/thole/internal/resources"
)

const (
	kubectl      = "bin/kubectl"
	kubectlApply = "kubectl_apply_500"
	// firstConfig is the control plane's, without the manifests.
	firstConfig = workDir + "/first.yaml"
)

// manifestKinds take turns, as they do in an application's manifests.
var manifestKinds = []string{
	`{apiVersion: v1, kind: ServiceAccount, metadata: {name: %[1]s, namespace: %[2]s}}`,
	`{apiVersion: v1, kind: ConfigMap, metadata: {name: %[1]s, namespace: %[2]s}, data: {settings: "key = value"}}`,
	`{apiVersion: v1, kind: Secret, metadata: {name: %[1]s, namespace: %[2]s}, stringData: {password: example}}`,
	`{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {name: %[1]s, namespace: %[2]s}, rules: [{apiGroups: [""], resources: [pods], verbs: [get]}]}`,
}

// applyManifests times the same objects by kubectl and as inline manifests, in turn, and then ten times as many manifests.
func applyManifests(ctx context.Context, c *cluster) (figures []figure, _ error) {
	const few, rounds = 500, 3
	if err := command(ctx, "cp", inside(c.Nodes()[0], paths.State+"/config.yaml"), firstConfig); err != nil {
		return nil, err
	}
	for round := range rounds {
		byKubectl, kubectlErr := c.timeManifests(ctx, fmt.Sprint("kubectl-", round), few, c.applyByKubectl)
		inline, inlineErr := c.timeManifests(ctx, fmt.Sprint("inline-", round), few, c.applyInline)
		if err := errors.Join(kubectlErr, inlineErr, c.applyInline(ctx, "none", nil)); err != nil {
			return nil, err
		}
		figures = append(figures, seconds(kubectlApply, byKubectl), seconds(manifests, inline))
	}
	took, err := c.timeManifests(ctx, "many", 10*few, c.applyInline)
	return append(figures, seconds("manifests_5000", took)), err
}

func (c *cluster) timeManifests(ctx context.Context, namespace string, count int, apply func(context.Context, string, []string) error) (time.Duration, error) {
	client, err := c.client(ctx)
	if err == nil {
		_, err = client.CoreV1().Namespaces().Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: namespace}}, metav1.CreateOptions{})
	}
	if err != nil {
		return 0, err
	}
	var objects []string
	for i := range count {
		objects = append(objects, fmt.Sprintf(manifestKinds[i%len(manifestKinds)], fmt.Sprint("app-", i), namespace))
	}
	began := time.Now()
	if err := apply(ctx, namespace, objects); err != nil {
		return 0, err
	}
	took := time.Since(began)
	secrets, err := client.CoreV1().Secrets(namespace).List(ctx, metav1.ListOptions{})
	if err == nil && len(secrets.Items) != count/len(manifestKinds) {
		err = fmt.Errorf("namespace %s has only %d Secrets", namespace, len(secrets.Items))
	}
	return took, err
}

func (c *cluster) applyByKubectl(ctx context.Context, _ string, objects []string) error {
	const file = workDir + "/objects.yaml"
	if err := os.WriteFile(file, []byte("---\n"+strings.Join(objects, "\n---\n")), 0o600); err != nil {
		return err
	}
	return command(ctx, kubectl, "--kubeconfig", c.Kubeconfig(), "--cache-dir", workDir+"/kubectl", "apply", "--server-side", "--filename", file)
}

// applyInline makes each object a manifest, in place of those of the last call, and waits until the node says that all is done.
func (c *cluster) applyInline(ctx context.Context, name string, objects []string) error {
	const file = workDir + "/manifests.json"
	inline := []map[string]string{}
	for i, object := range objects {
		inline = append(inline, map[string]string{"name": fmt.Sprint(name, "-", i), "contents": "---\n" + object})
	}
	patch, err := json.Marshal(map[string]map[string][]map[string]string{"cluster": {"inlineManifests": inline}})
	if err == nil {
		err = os.WriteFile(file, patch, 0o600)
	}
	if err != nil {
		return err
	}
	node := c.Nodes()[0]
	if err := command(ctx, talosctl, "apply-config", "--talosconfig", c.Talosconfig(), "--nodes", node.Address.String(), "--file", firstConfig, "--config-patch", "@"+file); err != nil {
		return err
	}
	return call(ctx, node, client.WithConfigFromFile(c.Talosconfig()), func(ctx context.Context, talos *client.Client) error {
		return poll(ctx, "the manifests", func(ctx context.Context) error {
			status, err := resources.Fetch(ctx, talos.COSI, resources.ManifestStatus)
			if err != nil {
				return err
			}
			applied := 0
			for _, id := range status.ManifestsApplied {
				if strings.Contains(id, name+"-") {
					applied++
				}
			}
			if applied != len(objects) {
				return fmt.Errorf("%d of %d are applied", applied, len(objects))
			}
			if len(objects) > 0 {
				return nil
			}
			// The next round must not pay for the pruning of this one, or wait for its trial.
			listed, listErr := resources.FetchAll(ctx, talos.COSI, resources.ManifestObjects)
			waits, waitsErr := resources.FetchAll(ctx, talos.COSI, resources.Waits)
			if len(listed) > 100 || len(waits) > 0 {
				return fmt.Errorf("%d objects and %d waits are left", len(listed), len(waits))
			}
			return errors.Join(listErr, waitsErr)
		})
	})
}
