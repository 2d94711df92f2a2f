package change

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os/exec"
	"slices"
	"strings"

	"github.com/tholepin/thole/internal/agent/reconcile"
	"github.com/tholepin/thole/internal/agent/rollout"
	"github.com/tholepin/thole/internal/config"
	"github.com/tholepin/thole/internal/host/files"
	"github.com/tholepin/thole/internal/host/images"
	"github.com/tholepin/thole/internal/paths"
	"github.com/tholepin/thole/internal/render"
)

// invalid is the error for a change that is only valid with another, as a newer kubelet is with a newer API server.
type invalid struct{ error }

func allInvalid(errs []error) bool {
	return !slices.ContainsFunc(errs, func(err error) bool { return !errors.As(err, new(invalid)) })
}

// program is something that a node runs from an image.
type program struct {
	name, image string
	// args is nil for a program whose flags are not checked.
	args []string
	// onHost is set for a program that is taken out of its image.
	onHost bool
}

// preflight finds out what it can about a change without making it. It returns the message
// of a program that refuses its new flags, or an error if the change cannot be made yet.
func (r *runner) preflight(ctx context.Context, step rollout.Step) (string, error) {
	before, after := r.node(step.Before), r.node(step.After)
	old, known := before.Plan()
	next, findings := after.Plan()
	if err := newFindings(findings, known).Err(); err != nil && !step.Final {
		return "", invalid{err}
	}

	running := programsOf(before, old)
	for _, changed := range programsOf(after, next) {
		if step.Final || slices.ContainsFunc(running, changed.equal) {
			continue
		}
		if flagError, err := changed.check(ctx, func(what string) { r.progress.set(reconcile.Waiting("%s", what)) }); flagError != "" || err != nil {
			return flagError, err
		}
	}
	if was, now := old.Services[render.EtcdService], next.Services[render.EtcdService]; was.Image != now.Image || !slices.Equal(was.Args, now.Args) {
		return "", restartKeepsQuorum(ctx, before)
	}
	return "", nil
}

func newFindings(findings, known config.Findings) config.Findings {
	return slices.DeleteFunc(findings, func(finding config.Finding) bool { return slices.Contains(known, finding) })
}

func programsOf(node render.Node, plan *render.Plan) []program {
	var programs []program
	for _, name := range []string{render.EtcdService, render.KubeletService} {
		if service, runs := plan.Services[name]; runs {
			programs = append(programs, program{name: name, image: service.Image, args: service.Args, onHost: true})
		}
	}
	for _, component := range plan.Components {
		container := component.Pod.Spec.Containers[0]
		var variables []string
		for _, variable := range container.Env {
			variables = append(variables, "$("+variable.Name+")", strings.ReplaceAll(variable.Value, "$$", "$"))
		}
		programs = append(programs, program{name: container.Name, image: container.Image, args: expand(container.Command[1:], variables...)})
	}
	if node.ControlPlane == nil {
		return programs
	}
	bootstrap, _ := node.BootstrapConfig() // The plan has its findings.
	if bootstrap.ProxyEnabled {
		programs = append(programs, program{name: string(rollout.Proxy), image: bootstrap.ProxyImage, args: expand(bootstrap.ProxyArgs)})
	}
	if bootstrap.CoreDNSEnabled {
		programs = append(programs, program{name: string(rollout.CoreDNS), image: bootstrap.CoreDNSImage})
	}
	return programs
}

// expand replaces the variables in a pod's flags, as the kubelet would.
func expand(args []string, variables ...string) []string {
	replacer := strings.NewReplacer(append([]string{"$(POD_IP)", "127.0.0.1", "$(NODE_NAME)", "node"}, variables...)...)
	expanded := make([]string, len(args))
	for i, arg := range args {
		expanded[i] = replacer.Replace(arg)
	}
	return expanded
}

func (p program) equal(other program) bool {
	return p.name == other.name && p.image == other.image && slices.Equal(p.args, other.args)
}

// nobody is the user that checks a program's flags, inside its image.
const nobody = 65534

// check gets a program's image, and returns the program's message if it refuses its flags.
func (p program) check(ctx context.Context, report func(string)) (answer string, err error) {
	path := paths.Program(p.name, p.image)
	if p.onHost && files.Exists(path) {
		return p.checkOnHost(path)
	}
	store, err := images.Connect(paths.ContainerdSocket)
	if err != nil {
		return "", err
	}
	defer store.Close()
	if err := pull(ctx, store, p.image, report); err != nil || p.args == nil {
		return "", err
	}
	if !p.onHost {
		mountErr := store.Command(ctx, p.image, nobody, append([]string{"/usr/local/bin/" + p.name}, p.args...), func(cmd *exec.Cmd) { answer, err = checkFlags(cmd) })
		return answer, errors.Join(mountErr, err)
	}
	switch err := store.ExtractService(ctx, p.image, path); {
	case errors.Is(err, fs.ErrNotExist):
		return err.Error(), nil
	case err != nil:
		return "", err
	}
	return p.checkOnHost(path)
}

func (p program) checkOnHost(path string) (string, error) {
	cmd := exec.Command(path, p.args...)
	cmd.Env = []string{}
	return checkFlags(cmd)
}

// pull reports progress only once there is some, so that a pull which keeps failing keeps showing its error.
func pull(ctx context.Context, store *images.Store, image string, report func(string)) error {
	if has, err := store.Has(ctx, image); has || err != nil {
		return err
	}
	return store.Pull(ctx, image, func(now images.Progress) {
		if tenths := 10 * now.Done / now.Total; tenths > 0 {
			report(fmt.Sprintf("image %s: %d%% of %.1f MiB pulled", image, 10*tenths, float64(now.Total)/(1<<20)))
		}
	})
}
