package attach

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/siderolabs/talos/pkg/machinery/client"
	talosconfig "github.com/siderolabs/talos/pkg/machinery/client/config"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tholepin/thole/internal/cluster/clientconfig"
	"github.com/tholepin/thole/internal/kube"
)

// callTimeout bounds a call to the managed cluster, which may well be down.
const callTimeout = 10 * time.Second

func (c *Cluster) findTalosconfig(ctx context.Context, r *reader, found *inventory) (*talosconfig.Config, error) {
	parse := func(source string, text []byte) (*talosconfig.Config, error) {
		config, err := clientconfig.ParseTalosconfig(text, "")
		if err == nil {
			_, err = client.CertificateFromConfigContext(config.Contexts[config.Context])
		}
		if err != nil {
			return nil, fmt.Errorf("read %s: %w", source, err)
		}
		return config, nil
	}
	if c.options.Talosconfig != nil {
		return parse("the given talosconfig", c.options.Talosconfig)
	}

	name := c.Name + "-talosconfig"
	text, secretErr := r.secret(ctx, c.Namespace, name, "talosconfig")
	if secretErr == nil {
		return parse(fmt.Sprintf("Secret %s/%s: data.talosconfig", c.Namespace, name), text)
	}
	if !unavailable(secretErr) {
		return nil, secretErr
	}

	var first error
	for _, m := range found.machines {
		config, err := r.follow(ctx, m.object, "spec.bootstrap.configRef")
		switch {
		case err != nil && !unavailable(err):
			return nil, err
		case err != nil:
		case config.text("status.talosConfig") == "":
			err = incompletef("%s: status.talosConfig is not set", config)
		default:
			return parse(config.String()+": status.talosConfig", []byte(config.text("status.talosConfig")))
		}
		if first == nil {
			first = err
		}
	}
	if first == nil {
		first = c.noControlPlane(found)
	}
	// Only the Secret's error is wrapped, so it alone decides whether Open waits and retries.
	return nil, fmt.Errorf("find Talos credentials: %w; and %s", secretErr, first.Error())
}

func (c *Cluster) noControlPlane(found *inventory) error {
	var reasons []string
	for _, m := range c.Machines {
		if m.ControlPlane {
			reasons = append(reasons, m.LeftOut)
		}
	}
	if len(reasons) == 0 {
		return incompletef("%s has no Machine with the labels %s=%s and %s in metadata.labels", found.cluster, clusterLabel, c.Name, controlPlaneLabel)
	}
	return incompletef("%s has no control plane with an address: %s", found.cluster, strings.Join(reasons, "; "))
}

// connectTalos returns a Talos client. It replaces the talosconfig's endpoints, which
// may be stale, with the control planes' current addresses or with
// Options.TalosEndpoints.
func (c *Cluster) connectTalos(ctx context.Context, config *talosconfig.Config, found *inventory) (*client.Client, error) {
	if len(c.ControlPlanes) == 0 {
		return nil, c.noControlPlane(found)
	}
	current := config.Contexts[config.Context]
	if current.Endpoints = c.options.TalosEndpoints; len(current.Endpoints) == 0 {
		current.Endpoints = texts(c.ControlPlanes)
	}
	var err error
	if c.Talosconfig, err = config.Bytes(); err != nil {
		return nil, err
	}
	return client.New(ctx, client.WithConfig(config))
}

// connectKubernetes makes the Kubernetes client from the kubeconfig Secret or, if that
// is missing or forbidden, from a kubeconfig that the Talos API issues.
func (c *Cluster) connectKubernetes(ctx context.Context, r *reader, dial func() (*client.Client, error)) error {
	name := c.Name + "-kubeconfig"
	source := fmt.Sprintf("Secret %s/%s: data.value", c.Namespace, name)
	text, err := r.secret(ctx, c.Namespace, name, "value")
	if unavailable(err) {
		talos, dialErr := dial()
		if dialErr != nil {
			return dialErr
		}
		defer talos.Close()
		ctx, cancel := context.WithTimeout(ctx, callTimeout)
		defer cancel()

		secretErr := err
		source = "the kubeconfig from the Talos API"
		if text, err = talos.Kubeconfig(ctx); err != nil {
			err = fmt.Errorf("find a kubeconfig: %w; and ask the Talos API: %w", secretErr, err)
		}
	}
	if err != nil {
		return err
	}
	if err := c.useKubeconfig(text); err != nil {
		return fmt.Errorf("read %s: %w", source, err)
	}
	return nil
}

func (c *Cluster) useKubeconfig(text []byte) error {
	kubeconfig, err := clientconfig.ParseKubeconfig(text, c.options.KubernetesEndpoint)
	if err != nil {
		return err
	}
	config, err := kubeconfig.REST()
	if err != nil {
		return err
	}
	if c.Kubeconfig, err = kubeconfig.Bytes(); err != nil {
		return err
	}
	c.Kubernetes, err = kube.ClientFor(config)
	return err
}

func (c *Cluster) listNodes(ctx context.Context) ([]corev1.Node, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	nodes, err := c.Kubernetes.CoreV1().Nodes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	return nodes.Items, nil
}
