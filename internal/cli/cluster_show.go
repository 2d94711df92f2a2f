//go:build linux

package cli

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/netip"
	"os"
	"regexp"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/tholepin/thole/pkg/localcluster"
)

// clusterInfo is an item of 'cluster list -o json'. Scripts depend on its keys.
type clusterInfo struct {
	Name        string            `json:"name"`
	State       string            `json:"state"`
	CIDR        netip.Prefix      `json:"cidr"`
	Gateway     netip.Addr        `json:"gateway"`
	Bridge      string            `json:"bridge"`
	Offline     bool              `json:"offline"`
	Kubeconfig  string            `json:"kubeconfig"`
	Talosconfig string            `json:"talosconfig"`
	Registry    string            `json:"registry,omitempty"`
	Nodes       []clusterNodeInfo `json:"nodes"`
}

type clusterNodeInfo struct {
	Name     string     `json:"name"`
	Role     string     `json:"role"`
	Address  netip.Addr `json:"address"`
	State    string     `json:"state"`
	PID      int        `json:"pid,omitempty"`
	Isolated bool       `json:"isolated,omitempty"`
}

func describeCluster(c *localcluster.Cluster) clusterInfo {
	info := clusterInfo{
		Name: c.Name(), CIDR: c.CIDR(), Gateway: c.Gateway(), Bridge: c.Bridge(), Offline: c.Offline(),
		Kubeconfig: c.Kubeconfig(), Talosconfig: c.Talosconfig(), Registry: c.Registry(),
	}
	for i, node := range c.Nodes() {
		n := clusterNodeInfo{Name: node.Name, Role: "worker", Address: node.Address, State: "stopped", PID: node.PID, Isolated: node.Isolated}
		if node.ControlPlane {
			n.Role = "controlplane"
		}
		if node.PID != 0 {
			n.State = "running"
		}
		if i == 0 {
			info.State = n.State
		} else if info.State != n.State {
			info.State = "partial"
		}
		info.Nodes = append(info.Nodes, n)
	}
	return info
}

func newClusterListCommand() *cobra.Command {
	var output string
	cmd := &cobra.Command{
		Use:   "list",
		Short: "List clusters and their nodes",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if output != "table" && output != "json" {
				return fmt.Errorf("--output %q: use table or json", output)
			}
			clusters, err := localcluster.List()
			if err != nil {
				return err
			}
			infos := []clusterInfo{}
			for _, cluster := range clusters {
				infos = append(infos, describeCluster(cluster))
			}
			if output == "table" {
				return printClusters(cmd.OutOrStdout(), infos)
			}
			encoder := json.NewEncoder(cmd.OutOrStdout())
			encoder.SetIndent("", "  ")
			return encoder.Encode(infos)
		},
	}
	cmd.Flags().StringVarP(&output, "output", "o", "table", "`format`: table or json")
	return cmd
}

func printClusters(out io.Writer, infos []clusterInfo) error {
	w := tabwriter.NewWriter(out, 0, 0, 3, ' ', 0)
	fmt.Fprintln(w, "CLUSTER\tNODE\tADDRESS\tSTATE\tNETWORK")
	for _, info := range infos {
		network := "nat"
		if info.Offline {
			network = "offline"
		}
		for _, node := range info.Nodes {
			fmt.Fprintf(w, "%s\t%s\t%s\t%s\t%s\n", info.Name, node.Name, node.Address, node.State, map[bool]string{false: network, true: "isolated"}[node.Isolated])
		}
	}
	return w.Flush()
}

func newClusterEnvCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "env [NAME]",
		Short:   "Print the shell line that points kubectl and talosctl at a cluster",
		Example: `  eval "$(thole cluster env thole)"`,
		Args:    cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			cluster, err := localcluster.Open(clusterName(args))
			if err != nil {
				return err
			}
			switch _, err := os.Stat(cluster.Talosconfig()); {
			case errors.Is(err, fs.ErrNotExist):
				cmd.PrintErrln("warning: the cluster has no config from thole, so these files do not exist yet")
			case errors.Is(err, fs.ErrPermission):
				cmd.PrintErrln("warning: these files belong to the user who created the cluster")
			}
			_, err = fmt.Fprintf(cmd.OutOrStdout(), "export KUBECONFIG=%s TALOSCONFIG=%s\n", shellQuote(cluster.Kubeconfig()), shellQuote(cluster.Talosconfig()))
			return err
		},
	}
}

var plainShellWord = regexp.MustCompile(`^[\w./-]+$`)

// shellQuote quotes a word for a POSIX shell, if it needs that.
func shellQuote(word string) string {
	if plainShellWord.MatchString(word) {
		return word
	}
	return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
}
