package render

import (
	"cmp"
	"fmt"
	"strings"

	kubelet "k8s.io/kubelet/config/v1beta1"
	"sigs.k8s.io/yaml"

	"github.com/tholepin/thole/internal/paths"
)

// Checkpoint is a file in which the kubelet records the CPUs or the memory that it has
// given to containers. The kubelet does not start with one that other settings produced.
type Checkpoint struct {
	Path   string
	Policy string
	// Settings encodes the kubelet settings that the checkpoint depends on. When it
	// changes, the old checkpoint may be invalid.
	Settings string
}

// KubeletCheckpoints returns the checkpoints of a kubelet with these flags and, by path, files.
func KubeletCheckpoints(flags []string, files map[string]string) ([]Checkpoint, error) {
	var file kubelet.KubeletConfiguration
	if err := yaml.Unmarshal([]byte(files[kubeletConfigFile]), &file); err != nil {
		return nil, fmt.Errorf("read the kubelet's configuration: %w", err)
	}
	// A flag that takes a map or a list can be given several times.
	flag := func(name string) (values []string) {
		for _, given := range flags {
			if value, ok := strings.CutPrefix(given, "--"+name+"="); ok {
				values = append(values, value)
			}
		}
		return values
	}
	reservedCPU := func(name string, inFile map[string]string) string {
		amount := inFile["cpu"]
		for _, item := range splitList(flag(name)...) {
			if itemName(item) == "cpu" {
				amount += " " + item
			}
		}
		return amount
	}

	cpu := Checkpoint{Path: paths.KubeletData + "/cpu_manager_state", Policy: cmp.Or(FlagValue(flags, "cpu-manager-policy"), file.CPUManagerPolicy, "none")}
	if cpu.Settings = cpu.Policy; cpu.Policy != "none" {
		cpu.Settings = string(toYAML([]any{
			cpu.Policy, file.CPUManagerPolicyOptions, flag("cpu-manager-policy-options"), cmp.Or(FlagValue(flags, "reserved-cpus"), file.ReservedSystemCPUs),
			reservedCPU("kube-reserved", file.KubeReserved), reservedCPU("system-reserved", file.SystemReserved),
		}))
	}
	memory := Checkpoint{Path: paths.KubeletData + "/memory_manager_state", Policy: cmp.Or(FlagValue(flags, "memory-manager-policy"), file.MemoryManagerPolicy, "None")}
	if memory.Settings = memory.Policy; memory.Policy != "None" {
		memory.Settings = string(toYAML([]any{memory.Policy, file.ReservedMemory, flag("reserved-memory")}))
	}
	return []Checkpoint{cpu, memory}, nil
}
