//go:build e2e && long && linux

// Bench times Thole against kubeadm in local nodes, and measures Thole alone.
// It runs as root from the top of the repository; docs/performance.md has the method.
//
// The two systems differ only in what is behind the interface "system": nodes,
// images, clocks and probes are the same code for both. No figure is judged
// here. A run fails only if a cluster does not do what was asked of it.
//
// The same program is PID 1 and the service manager of kubeadm's nodes.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/tholepin/thole/pkg/localcluster"
)

// The files that "make build bundle" creates.
const (
	tholeBinary = "bin/thole"
	talosctl    = "bin/talosctl"
	bundleFile  = "bin/bundle.tar"
	// workDir has a run's temporary files.
	workDir = ".cache/bench"
)

// bench is one run of the program.
type bench struct {
	rounds    int
	idle      time.Duration
	scenarios []string
	systems   []string
	results   *results
}

func main() {
	log.SetFlags(log.Ltime)
	var err error
	switch {
	case len(os.Args) > 1 && os.Args[1] == localcluster.NodeCommand:
		os.Exit(localcluster.NodeMain(os.Args[2:]))
	case len(os.Args) > 1 && os.Args[1] == "agent" && os.Getppid() == 1:
		err = standIn()
	default:
		err = run()
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func run() error {
	b, err := parseFlags()
	if err != nil {
		return err
	}
	if _, err := os.Stat(bundleFile); err != nil {
		return fmt.Errorf("%w; run 'make bench' at the top of the repository", err)
	}
	if os.Geteuid() != 0 {
		return localcluster.ErrNeedsRoot
	}
	if err := errors.Join(os.RemoveAll(workDir), os.MkdirAll(workDir, 0o755)); err != nil {
		return err
	}
	defer os.RemoveAll(workDir)

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	err = errors.Join(b.compare(ctx), b.alone(ctx), context.Cause(ctx))
	fmt.Print(b.results.tables())
	return err
}

func parseFlags() (*bench, error) {
	b := &bench{results: &results{}}
	all, systems := slices.Concat(compared, ofTholeAlone), []string{tholeName, kubeadmName}
	flag.IntVar(&b.rounds, "rounds", 5, "how often each system runs each compared scenario")
	flag.DurationVar(&b.idle, "idle", 30*time.Second, "how long a cluster is left alone before its memory is read")
	scenarios := flag.String("scenarios", "compared,alone", "any of "+strings.Join(all, ", ")+"; 'compared' is the first six, and 'alone' the rest")
	chosen := flag.String("systems", strings.Join(systems, ","), "the systems of the compared scenarios")
	resume := flag.Bool("append", false, "add to the runs in "+detailsFile+", instead of replacing them")
	flag.Parse()

	groups := strings.NewReplacer("compared", strings.Join(compared, ","), "alone", strings.Join(ofTholeAlone, ","))
	var scenariosErr, systemsErr error
	b.scenarios, scenariosErr = choose("scenario", groups.Replace(*scenarios), all)
	b.systems, systemsErr = choose("system", *chosen, systems)
	switch err := errors.Join(scenariosErr, systemsErr); {
	case err != nil:
		return nil, err
	case flag.NArg() > 0:
		return nil, fmt.Errorf("%q is not a flag; see -help", flag.Arg(0))
	case b.rounds < 1 || b.idle <= 0:
		return nil, errors.New("-rounds and -idle must be above zero")
	case *resume:
		return b, b.results.load()
	}
	return b, nil
}

func choose(kind, list string, known []string) ([]string, error) {
	names := strings.Split(list, ",")
	for _, name := range names {
		if !slices.Contains(known, name) {
			return nil, fmt.Errorf("there is no %s %q; choose from %s", kind, name, strings.Join(known, ", "))
		}
	}
	return names, nil
}

// wanted returns those of the scenarios that were asked for.
func (b *bench) wanted(scenarios ...string) []string {
	return slices.DeleteFunc(slices.Clone(scenarios), func(name string) bool { return !slices.Contains(b.scenarios, name) })
}
