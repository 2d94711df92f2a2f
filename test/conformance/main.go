//go:build e2e && long && linux

// Conformance runs Kubernetes's own end-to-end tests on an offline local cluster, with stand-ins
// for their images. It runs as root from the top of the repository; CONTRIBUTING.md has the method.
//
// A run that is interrupted stores its results, and the next goes on from there. A test that
// has failed is run again only on request.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/tholepin/thole/pkg/localcluster"
)

const (
	tholeBinary = "bin/thole"
	// workDir has the results so far, and the tests' logs.
	workDir     = ".cache/conformance"
	clusterName = "conformance"
	workers     = 2

	// noRegistry makes every pull fail at once.
	noRegistry = `machine: {registries: {mirrors: {"*": {endpoints: ["http://127.0.0.1:1"], skipFallback: true}}}}`
)

// suite is a choice of upstream's tests.
type suite struct {
	focus           string
	networkPolicies bool
}

var suites = map[string]suite{
	"conformance":      {focus: `\[Conformance\]`},
	"network-policies": {focus: `\[sig-network\] Netpol `, networkPolicies: true},
}

type options struct {
	suite, tests, only      string
	procs                   int
	again, failed, anyBuild bool
}

func main() {
	log.SetFlags(log.Ltime)
	var o options
	flag.StringVar(&o.suite, "suite", "conformance", "conformance or network-policies")
	flag.StringVar(&o.tests, "tests", "", "the `folder` that tools/build-module.sh has built the tests into")
	flag.StringVar(&o.only, "only", "", "leave for later the tests whose names lack this `text`")
	flag.IntVar(&o.procs, "procs", 10, "how many tests run at once")
	flag.BoolVar(&o.again, "again", false, "forget the results of a run that was interrupted")
	flag.BoolVar(&o.failed, "failed", false, "keep the last run's results, and run again what failed")
	flag.BoolVar(&o.anyBuild, "any-build", false, "keep results even if they are of another build of Thole")
	flag.Parse()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, o)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "conformance:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, o options) error {
	chosen, known := suites[o.suite]
	if !known {
		return fmt.Errorf("there is no suite %q; there are conformance and network-policies", o.suite)
	}
	if err := os.MkdirAll(workDir, 0o755); err != nil {
		return err
	}
	upstream := ginkgo{folder: o.tests, focus: chosen.focus}
	names, err := upstream.list(ctx)
	if err != nil {
		return err
	}
	results, err := openResults(filepath.Join(workDir, o.suite+".json"), names, o)
	if err != nil {
		return err
	}

	var skipped []string
	for _, name := range names {
		if strings.Contains(name, "SCTPConnectivity") && !hasSCTP() {
			results.record(name, result{State: notRun, Reason: "the kernel has no SCTP"})
		}
		if results.has(name) || !strings.Contains(name, o.only) {
			skipped = append(skipped, name)
		}
	}
	if left := len(names) - len(skipped); left > 0 {
		log.Printf("running %d of %d tests", left, len(names))
		err = onCluster(ctx, chosen, o.tests, func(cluster *localcluster.Cluster) error {
			return upstream.run(ctx, cluster.Kubeconfig(), o.procs, skipped, results.record)
		})
	}
	return errors.Join(err, results.writeReport("bin/"+o.suite+".json", names))
}

func hasSCTP() bool {
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM, unix.IPPROTO_SCTP)
	return err == nil && unix.Close(socket) == nil
}

// onCluster calls use with a new cluster that has the tests' images.
func onCluster(ctx context.Context, chosen suite, tests string, use func(*localcluster.Cluster) error) (err error) {
	// A run that was killed has left its cluster, with the objects of half a test.
	if stale, err := localcluster.Open(clusterName); err == nil {
		if err := stale.Destroy(ctx); err != nil {
			return err
		}
	}
	cluster, err := localcluster.Create(ctx, localcluster.Options{
		Name: clusterName, Binary: tholeBinary, Bundle: "bin/bundle.tar", Workers: workers, Offline: true,
		NetworkPolicies: chosen.networkPolicies, Patches: []string{noRegistry},
	})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, cluster.Destroy(context.WithoutCancel(ctx))) }()
	if err := loadImages(ctx, cluster, tests); err != nil {
		return fmt.Errorf("load the tests' images: %w", err)
	}
	return use(cluster)
}
