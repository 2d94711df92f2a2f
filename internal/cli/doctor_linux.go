package cli

import (
	"encoding/json"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/tholepin/thole/internal/doctor"
	"github.com/tholepin/thole/internal/host/files"
)

// doctorReport is the output of 'doctor -o json'. Scripts depend on its keys.
type doctorReport struct {
	OK bool `json:"ok"`
	// Config is the file that the host was checked against, if any.
	Config   string          `json:"config,omitempty"`
	Findings doctor.Findings `json:"findings"`
}

func newDoctorCommand() *cobra.Command {
	var file, output string
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Check whether this host can be a node",
		Long: `Check whether this host can be a node, and say how to fix each problem.

It changes nothing. With a machine config it checks that node's role, ports and
subnets; on a node, root gets the stored config by default. The exit status is 1
if there is an error, and 0 if there are only warnings and notes.`,
		Example: `  sudo thole doctor
  sudo thole doctor --config controlplane.yaml -o json`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if output != "text" && output != "json" {
				return fmt.Errorf("--output is %q; use text or json", output)
			}
			if !cmd.Flags().Changed("config") && files.Exists(doctor.StoredConfig) {
				file = doctor.StoredConfig
			}
			subject := doctor.Subject{LocalClusters: file == ""}
			if file != "" || cmd.Flags().Changed("config") {
				node, _, err := (&previewFlags{hostname: "node"}).load(cmd, file, nil, false)
				if err != nil {
					return err
				}
				subject.Model = node.Model
			}

			findings := doctor.Examine(cmd.Context(), subject)
			report := doctorReport{OK: len(findings.Errors()) == 0, Config: file, Findings: findings}
			if err := report.print(cmd, output == "json"); err != nil || report.OK {
				return err
			}
			return exitCode(1)
		},
	}
	cmd.Flags().StringVar(&file, "config", "", "the machine config `FILE` that the host is to run")
	cmd.Flags().StringVarP(&output, "output", "o", "text", "text or json")
	return cmd
}

func (r doctorReport) print(cmd *cobra.Command, asJSON bool) error {
	out := cmd.OutOrStdout()
	if asJSON {
		encoder := json.NewEncoder(out)
		encoder.SetIndent("", "  ")
		return encoder.Encode(r)
	}
	r.Findings.Print(out)
	summary := "Nothing was found that keeps this host from being a node."
	if !r.OK {
		summary = "This host cannot be a node until the errors are fixed."
	}
	_, err := fmt.Fprintln(out, summary)
	return err
}
