//go:build linux

package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"strings"

	"github.com/distribution/reference"
	"github.com/spf13/cobra"

	"github.com/tholepin/thole/pkg/localcluster"
)

func newClusterLoadCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "load NAME FILE|IMAGE...",
		Short: "Import images into every node",
		Long: `Import images into every node.

A FILE is a Docker or OCI archive, which may be compressed with gzip or zstd,
or - for standard input. Anything else is an image that Docker or Podman has.`,
		Example: "  sudo thole cluster load thole app:dev db.tar.gz",
		Args:    cobra.MinimumNArgs(2),
		RunE: func(cmd *cobra.Command, args []string) error {
			cluster, err := localcluster.Open(args[0])
			if err != nil {
				return err
			}
			// All are found first, so that a mistake loads nothing.
			var sources []imageSource
			for _, given := range args[1:] {
				source, err := findImageSource(cmd, given)
				if err != nil {
					return err
				}
				sources = append(sources, source)
			}
			for i, source := range sources {
				err := source(func(archive io.Reader) error {
					names, err := cluster.Load(cmd.Context(), archive)
					for _, name := range names {
						fmt.Fprintln(cmd.OutOrStdout(), name)
					}
					return err
				})
				if err != nil {
					return fmt.Errorf("%s: %w", args[1+i], err)
				}
			}
			return nil
		},
	}
}

// imageSource calls load with an archive.
type imageSource func(load func(io.Reader) error) error

func findImageSource(cmd *cobra.Command, given string) (imageSource, error) {
	if given == "-" {
		return func(load func(io.Reader) error) error { return load(cmd.InOrStdin()) }, nil
	}
	info, err := os.Stat(given)
	if err == nil && !info.IsDir() {
		return func(load func(io.Reader) error) error {
			file, err := os.Open(given)
			if err != nil {
				return err
			}
			defer file.Close()
			return load(file)
		}, nil
	}
	// A project's folder often has the name of its image.
	err = cmp.Or(err, fmt.Errorf("%s is a folder", given))
	if _, notAName := reference.ParseNormalizedNamed(given); notAName != nil || errors.Is(err, fs.ErrPermission) {
		return nil, fmt.Errorf("read the image archive: %w", err)
	}
	for _, engine := range containerEngines() {
		if engineCommand(cmd.Context(), engine, "image", "inspect", given).Run() == nil {
			return func(load func(io.Reader) error) error { return loadFromEngine(cmd.Context(), engine, given, load) }, nil
		}
	}
	return nil, fmt.Errorf("read the image archive: %w; and neither Docker nor Podman has an image of that name", err)
}

// containerEngines returns the commands to try. Each user of Podman has images of their own.
func containerEngines() [][]string {
	engines := [][]string{{"docker"}, {"podman"}}
	if user := os.Getenv("SUDO_USER"); user != "" {
		engines = [][]string{{"docker"}, {"sudo", "--set-home", "--user", user, "podman"}, {"podman"}}
	}
	return engines
}

func engineCommand(ctx context.Context, engine []string, args ...string) *exec.Cmd {
	return exec.CommandContext(ctx, engine[0], append(engine[1:len(engine):len(engine)], args...)...)
}

func loadFromEngine(ctx context.Context, engine []string, image string, load func(io.Reader) error) error {
	var said strings.Builder
	save := engineCommand(ctx, engine, "save", image)
	save.Stderr = &said
	archive, err := save.StdoutPipe()
	if err == nil {
		err = save.Start()
	}
	if err != nil {
		return err
	}
	loadErr := errors.Join(load(archive), archive.Close())
	if err := save.Wait(); err != nil && said.Len() > 0 {
		return errors.Join(loadErr, fmt.Errorf("%s save: %s", engine[len(engine)-1], strings.TrimSpace(said.String())))
	}
	return loadErr
}
