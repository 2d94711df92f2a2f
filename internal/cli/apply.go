package cli

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/user"
	"time"

	"github.com/spf13/cobra"

	"github.com/tholepin/thole/internal/cluster/apply"
	"github.com/tholepin/thole/internal/cluster/clusterfile"
	"github.com/tholepin/thole/internal/cluster/health"
)

// exitChanges is the status of a plan that has something to do.
const exitChanges exitCode = 2

type applyFlags struct {
	file, output, until string
	yes                 bool
	apply.Options
}

func applyCommands() []*cobra.Command {
	var f applyFlags
	plan := &cobra.Command{
		Use: "plan", Short: "Say what 'thole apply' would do, node by node", RunE: f.plan,
		Long: "Say what 'thole apply' would do, node by node, and change nothing.\n\nThe exit status is 0 if there is nothing to do, 2 if there is, and 1 for a refusal or an error.",
	}
	run := &cobra.Command{
		Use: "apply", Short: "Make a cluster match its cluster file", RunE: f.apply,
		Long: `Make a cluster match its cluster file: create it, change it, upgrade it, and add nodes to it.
If it is cut off, run it again. It writes talosconfig and kubeconfig beside the file.

The exit status is 0 only if the cluster then matches the file, and is healthy.`,
	}
	status := &cobra.Command{
		Use: "status", Short: "Show each node of a cluster file: versions, health and drift", RunE: f.status,
		Long: "Show each node of a cluster file: versions, health and drift.\n\nThe exit status is that of 'thole health'.",
	}
	rotate, kubeconfig := f.rotateCommand(), f.kubeconfigCommand()
	for _, cmd := range []*cobra.Command{plan, run, status, rotate, kubeconfig} {
		cmd.Args = cobra.NoArgs
		cmd.Flags().StringVarP(&f.file, "file", "f", "cluster.yaml", "the cluster `FILE`")
	}
	for _, cmd := range []*cobra.Command{plan, run, status} {
		cmd.Flags().StringVarP(&f.output, "output", "o", "text", "text or json")
	}
	for _, cmd := range []*cobra.Command{plan, run} {
		cmd.Flags().BoolVar(&f.Prune, "prune", false, "drain, reset and remove the nodes that are not in the file")
		cmd.Flags().StringVar(&f.RecoverFrom, "recover-from", "", "start a new cluster from this `SNAPSHOT` of etcd: a file, or s3:latest or s3:NAME of the backups")
	}
	for _, cmd := range []*cobra.Command{run, rotate} {
		flags := cmd.Flags()
		flags.BoolVarP(&f.yes, "yes", "y", false, "do not ask")
		flags.IntVar(&f.Parallel, "parallel", 5, "how many workers to change at once")
		flags.DurationVar(&f.Timeout, "timeout", 15*time.Minute, "how long one step may take on one node")
		flags.StringVar(&f.until, "until", "all", "how much must be healthy at the end: etcd, api, nodes or all")
	}
	run.Flags().DurationVar(&f.DrainTimeout, "drain-timeout", 2*time.Minute, "how long the pods of a node that is removed may take to leave")
	return []*cobra.Command{plan, run, status, rotate, kubeconfig, newImportCommand()}
}

func terminalOf(cmd *cobra.Command) clusterfile.Terminal {
	return clusterfile.Terminal{In: cmd.InOrStdin(), Err: cmd.ErrOrStderr()}
}

func (f *applyFlags) open(cmd *cobra.Command) (*apply.Cluster, error) {
	var known bool
	switch f.Until, known = healthStages[f.until]; {
	case !known:
		return nil, fmt.Errorf("--until is %q; use etcd, api, nodes or all", f.until)
	case f.output != "text" && f.output != "json":
		return nil, fmt.Errorf("--output is %q; use text or json", f.output)
	case f.Parallel < 1:
		return nil, errors.New("--parallel must be at least 1")
	case f.DrainTimeout <= 0 || f.Timeout <= 0:
		return nil, errors.New("--timeout and --drain-timeout must be more than 0")
	}
	// A drain that fails needs the rest of its step's time to undo its cordon.
	f.DrainTimeout = min(f.DrainTimeout, f.Timeout*3/4)
	file, err := clusterfile.Load(f.file)
	if err != nil {
		return nil, err
	}
	secrets, err := file.Secrets(cmd.Context(), terminalOf(cmd))
	if err != nil {
		return nil, err
	}
	if err := file.ReadBackupKeys(cmd.Context(), terminalOf(cmd)); err != nil {
		return nil, err
	}
	return apply.Open(file, secrets)
}

// print writes a result as JSON, or else its text.
func (f *applyFlags) print(out io.Writer, result any, text string) error {
	if f.output == "text" {
		_, err := io.WriteString(out, text)
		return err
	}
	encoder := json.NewEncoder(out)
	encoder.SetIndent("", "  ")
	return encoder.Encode(result)
}

var (
	errRefused      = errors.New("the plan is refused, and no node was changed")
	errNotConfirmed = errors.New("nothing was changed; answer yes, or add --yes")
)

func (f *applyFlags) plan(cmd *cobra.Command, _ []string) error {
	cluster, err := f.open(cmd)
	if err != nil {
		return err
	}
	plan, err := cluster.Plan(cmd.Context(), f.Options)
	if err != nil {
		return err
	}
	switch err := f.print(cmd.OutOrStdout(), plan, planText(plan)); {
	case err != nil:
		return err
	case plan.Refused():
		return errRefused
	case plan.Changes:
		return exitChanges
	case len(plan.With(apply.Unreachable)) > 0:
		return errors.New("a node that does not answer may not match the file")
	default:
		return nil
	}
}

// applyOutput is what "thole apply -o json" prints.
type applyOutput struct {
	Plan *apply.Plan `json:"plan"`
	apply.Result
	Error string `json:"error,omitempty"`
}

func (f *applyFlags) apply(cmd *cobra.Command, _ []string) error {
	cluster, err := f.open(cmd)
	if err != nil {
		return err
	}
	// The plan is made under the lock, or another apply could outdate it.
	ctx, unlock, err := cluster.Lock(cmd.Context(), lockHolder())
	if err != nil {
		return err
	}
	defer unlock()
	plan, err := cluster.Plan(ctx, f.Options)
	if err != nil {
		return err
	}
	planOut := cmd.OutOrStdout()
	if f.output == "json" {
		planOut = cmd.ErrOrStderr()
	}
	fmt.Fprint(planOut, planText(plan))

	output := applyOutput{Plan: plan}
	switch {
	case plan.Refused():
		err = errRefused
	case plan.Changes && !f.yes && !confirm(ctx, cmd.InOrStdin(), cmd.ErrOrStderr()):
		err = errNotConfirmed
	default:
		view := newStepsView(cmd.ErrOrStderr())
		output.Result, err = cluster.Apply(ctx, plan, view)
		view.close()
	}
	if err != nil {
		output.Error = err.Error()
	}
	return errors.Join(err, f.print(cmd.OutOrStdout(), output, resultText(cluster.File, output)))
}

// lockHolder names this process to whoever finds a node locked by it.
func lockHolder() string {
	name := "a user"
	if current, err := user.Current(); err == nil {
		name = current.Username
	}
	host, _ := os.Hostname() // The name only helps to find the process.
	return fmt.Sprintf("%s on %s, process %d, run %.6s", name, host, os.Getpid(), rand.Text())
}

func (f *applyFlags) status(cmd *cobra.Command, _ []string) error {
	cluster, err := f.open(cmd)
	if err != nil {
		return err
	}
	status, err := cluster.Status(cmd.Context())
	if err != nil {
		return err
	}
	switch err := f.print(cmd.OutOrStdout(), status, statusText(status)); {
	case err != nil || status.Health == health.Healthy:
		return err
	case status.Health == health.Unhealthy:
		return exitUnhealthy
	default:
		return exitUnreachable
	}
}
