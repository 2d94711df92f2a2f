//go:build e2e && long && linux

package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"runtime"
	"slices"
	"time"

	"github.com/vishvananda/netns"
	"golang.org/x/net/dns/dnsmessage"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/tholepin/thole/pkg/localcluster"
)

const (
	// stepTimeout is how long a step may take before its run has failed.
	stepTimeout = 5 * time.Minute
	// pollInterval is the time between two checks.
	pollInterval = 50 * time.Millisecond

	// The flag that flag_change adds shows in a header of every answer.
	changedFlag, changedValue = "strict-transport-security-directives", "max-age=86400"
	changedHeader             = "Strict-Transport-Security"
)

// The default Service addresses of both systems.
var (
	dnsService = netip.MustParseAddrPort("10.96.0.10:53")
	apiService = netip.MustParseAddr("10.96.0.1")
)

func apiServer(node localcluster.Node) string { return netip.AddrPortFrom(node.Address, 6443).String() }

// poll waits until a check passes.
func poll(ctx context.Context, what string, check action) error {
	return pollOverlapping(ctx, what, 1, check)
}

// pollOverlapping starts a check every pollInterval, unless atOnce checks are still running.
func pollOverlapping(ctx context.Context, what string, atOnce int, check action) error {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	ticker := time.NewTicker(pollInterval)
	defer ticker.Stop()

	outcomes, running, last := make(chan error, atOnce), 0, errors.New("no answer")
	start := func() {
		if running < atOnce {
			running++
			go func() { outcomes <- check(ctx) }()
		}
	}
	for start(); ; {
		select {
		case <-ticker.C:
			start()
		case err := <-outcomes:
			if running--; err == nil {
				return nil
			}
			if ctx.Err() == nil {
				last = err
			}
		case <-ctx.Done():
			return fmt.Errorf("wait for %s: %w: %w", what, context.Cause(ctx), last)
		}
	}
}

func accepts(ctx context.Context, socket string) error {
	conn, err := new(net.Dialer).DialContext(ctx, "unix", socket)
	if err != nil {
		return err
	}
	return conn.Close()
}

// onNetwork returns a socket that was opened in a node's network namespace.
func onNetwork[Socket any](node localcluster.Node, open func() (Socket, error)) (socket Socket, err error) {
	theirs, err := netns.GetFromPid(node.PID)
	if err != nil {
		return socket, fmt.Errorf("open the network of %s: %w", node.Name, err)
	}
	defer theirs.Close()

	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	ours, err := netns.Get()
	if err != nil {
		return socket, err
	}
	defer ours.Close()
	if err := netns.Set(theirs); err != nil {
		return socket, fmt.Errorf("enter the network of %s: %w", node.Name, err)
	}
	socket, err = open()
	if err := netns.Set(ours); err != nil {
		panic(fmt.Errorf("leave the network of %s: %w", node.Name, err)) // Other goroutines would get this thread.
	}
	return socket, err
}

// dnsAnswers waits until the first node can resolve the API's Service name through the DNS Service.
func (c *cluster) dnsAnswers(ctx context.Context) error {
	const timeout = time.Second
	node := c.Nodes()[0]
	query, err := (&dnsmessage.Message{Questions: []dnsmessage.Question{{
		Name: dnsmessage.MustNewName("kubernetes.default.svc.cluster.local."), Type: dnsmessage.TypeA, Class: dnsmessage.ClassINET,
	}}}).Pack()
	if err != nil {
		return err
	}
	// A lost query must not delay the next one.
	return pollOverlapping(ctx, "the DNS Service", int(2*timeout/pollInterval), func(context.Context) error {
		// Each query has its own source port, because connection tracking would send it where an
		// earlier one went.
		conn, err := onNetwork(node, func() (*net.UDPConn, error) { return net.DialUDP("udp4", nil, net.UDPAddrFromAddrPort(dnsService)) })
		if err != nil {
			return err
		}
		defer conn.Close()
		_, err = conn.Write(query)
		if err := errors.Join(err, conn.SetReadDeadline(time.Now().Add(timeout))); err != nil {
			return err
		}
		reply := make([]byte, 512)
		size, err := conn.Read(reply)
		if err != nil {
			return err
		}
		return checkAnswer(reply[:size])
	})
}

func checkAnswer(reply []byte) error {
	var message dnsmessage.Message
	if err := message.Unpack(reply); err != nil {
		return err
	}
	for _, answer := range message.Answers {
		if a, ok := answer.Body.(*dnsmessage.AResource); ok && netip.AddrFrom4(a.A) == apiService {
			return nil
		}
	}
	return fmt.Errorf("the answer (%s) lacks %s", message.RCode, apiService)
}

// restConfig waits until the cluster has a kubeconfig.
func (c *cluster) restConfig(ctx context.Context) (*rest.Config, error) {
	if err := poll(ctx, "a kubeconfig", func(context.Context) error {
		_, err := clientcmd.LoadFromFile(c.Kubeconfig())
		return err
	}); err != nil {
		return nil, err
	}
	config, err := clientcmd.BuildConfigFromFlags("", c.Kubeconfig())
	if err != nil {
		return nil, err
	}
	config.QPS, config.Timeout, config.WarningHandler = -1, time.Minute, rest.NoWarnings{}
	config.ContentType = "application/vnd.kubernetes.protobuf"
	config.Proxy = func(*http.Request) (*url.URL, error) { return nil, nil } // No proxy can reach the bridge.
	return config, nil
}

// pollAPI waits until a check of the Kubernetes API passes.
func (c *cluster) pollAPI(ctx context.Context, what string, check func(context.Context, kubernetes.Interface) error) error {
	client, err := c.client(ctx)
	if err != nil {
		return err
	}
	return poll(ctx, what, func(ctx context.Context) error { return check(ctx, client) })
}

func (c *cluster) client(ctx context.Context) (*kubernetes.Clientset, error) {
	config, err := c.restConfig(ctx)
	if err != nil {
		return nil, err
	}
	return kubernetes.NewForConfig(config)
}

func (c *cluster) nodesReady(ctx context.Context) error {
	want := len(c.Nodes())
	return c.pollAPI(ctx, "the Nodes", func(ctx context.Context, client kubernetes.Interface) error {
		var nodes corev1.NodeList
		// The client would otherwise wait a second whenever a starting server asks it to retry.
		if err := client.CoreV1().RESTClient().Get().Resource("nodes").MaxRetries(0).Do(ctx).Into(&nodes); err != nil {
			return err
		}
		ready := 0
		for _, node := range nodes.Items {
			if slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
				return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
			}) {
				ready++
			}
		}
		if ready != want {
			return fmt.Errorf("%d of %d are Ready", ready, want)
		}
		return nil
	})
}

// podsReady waits until every system pod is ready. A status from before the last boot does not count.
func (c *cluster) podsReady(ctx context.Context) error {
	return c.pollAPI(ctx, "the system pods", func(ctx context.Context, client kubernetes.Interface) error {
		pods, err := client.CoreV1().Pods(metav1.NamespaceSystem).List(ctx, metav1.ListOptions{})
		if err != nil {
			return err
		}
		for _, pod := range pods.Items {
			if !slices.ContainsFunc(pod.Status.ContainerStatuses, func(s corev1.ContainerStatus) bool {
				return s.Ready && s.State.Running != nil && !s.State.Running.StartedAt.Time.Before(c.booted.Truncate(time.Second))
			}) {
				return fmt.Errorf("%s is not ready", pod.Name)
			}
		}
		return nil
	})
}

func (c *cluster) apiServersReady(ctx context.Context) error {
	// Check all servers at once: on a busy machine each check takes tenths of a second.
	group, ctx := errgroup.WithContext(ctx)
	for _, node := range c.Nodes() {
		if node.ControlPlane {
			group.Go(func() error { return c.readyz(ctx, node, "") })
		}
	}
	return group.Wait()
}

func (c *cluster) newAPIServerReady(ctx context.Context) error {
	return c.readyz(ctx, c.Nodes()[0], changedValue)
}

// readyz waits until a node's API server says that it is ready, with that value in the changed header.
func (c *cluster) readyz(ctx context.Context, node localcluster.Node, header string) error {
	config, err := c.restConfig(ctx)
	if err != nil {
		return err
	}
	security, err := rest.TLSConfigFor(config)
	if err != nil {
		return err
	}
	// Use HTTP/1.1, whose idle connections do not delay a server's shutdown.
	client := &http.Client{Timeout: 5 * time.Second, Transport: &http.Transport{TLSClientConfig: security}}
	defer client.CloseIdleConnections()

	// A server that is starting or stopping may take a connection and not answer on it.
	return pollOverlapping(ctx, "the API server of "+node.Name, 4, func(ctx context.Context) error {
		request, err := http.NewRequestWithContext(ctx, http.MethodGet, "https://"+apiServer(node)+"/readyz", nil)
		if err != nil {
			return err
		}
		response, err := client.Do(request)
		if err != nil {
			return err
		}
		defer response.Body.Close()
		_, err = io.Copy(io.Discard, response.Body) // So that the connection is used again.
		if got := response.Header.Get(changedHeader); response.StatusCode != http.StatusOK || got != header {
			return fmt.Errorf("it answers %s, with %s %q", response.Status, changedHeader, got)
		}
		return err
	})
}
