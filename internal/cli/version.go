package cli

import (
	"encoding/json"
	"fmt"
	"io"
	"runtime"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/tholepin/thole/internal/host/store"
	"github.com/tholepin/thole/internal/release"
)

// versionInfo is what 'version -o json' prints. Scripts depend on its keys.
type versionInfo struct {
	Version    string `json:"version"`
	Go         string `json:"go"`
	Platform   string `json:"platform"`
	TalosAPI   string `json:"talosAPI"`
	Kubernetes string `json:"defaultKubernetes"`
	// StateFormat is the newest format of a node's stored state that this program reads.
	StateFormat int `json:"stateFormat"`
	// Programs and Problems are empty where no node can run.
	Programs []programInfo `json:"programs,omitempty"`
	Problems []string      `json:"problems,omitempty"`
}

type programInfo struct {
	Name    string `json:"name"`
	Version string `json:"version"`
	Path    string `json:"path"`
}

func newVersionCommand() *cobra.Command {
	var output string
	cmd := &cobra.Command{
		Use:   "version",
		Short: "Print this program's version, and those of the runtime programs that it would use",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if output != "text" && output != "json" {
				return fmt.Errorf("--output is %q; use text or json", output)
			}
			info := versionInfo{
				Version: release.Version(), Go: runtime.Version(), Platform: runtime.GOOS + "/" + runtime.GOARCH,
				TalosAPI: release.TalosTag, Kubernetes: release.DefaultKubernetes(), StateFormat: store.Format,
			}
			info.Programs, info.Problems = runtimePrograms(cmd.Context())
			if output == "text" {
				return info.print(cmd.OutOrStdout())
			}
			encoder := json.NewEncoder(cmd.OutOrStdout())
			encoder.SetIndent("", "  ")
			return encoder.Encode(info)
		},
	}
	cmd.Flags().StringVarP(&output, "output", "o", "text", "text or json")
	return cmd
}

func (info versionInfo) print(out io.Writer) error {
	w := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintf(w, "thole\t%s\n", info.Version)
	fmt.Fprintf(w, "built with\t%s for %s\nTalos API\t%s\ndefault Kubernetes\t%s\n", info.Go, info.Platform, info.TalosAPI, info.Kubernetes)
	for _, program := range info.Programs {
		fmt.Fprintf(w, "%s\t%s\t%s\n", program.Name, program.Version, program.Path)
	}
	if len(info.Problems) > 0 {
		fmt.Fprintln(w, "\nTo run a node:")
	}
	for _, problem := range info.Problems {
		fmt.Fprintln(w, " ", problem)
	}
	return w.Flush()
}
