package install

import (
	"fmt"
	"strings"
	"unicode"
)

// unitText is the agent's systemd unit. It must have no setting that makes a mount
// namespace, such as PrivateTmp: pods' volumes must be mounted where the whole host
// sees them.
const unitText = `# Written by 'thole install', which undoes edits. Use 'systemctl edit thole'.
[Unit]
Description=Thole, which runs this host as a Kubernetes node
Wants=network-online.target
After=network-online.target time-sync.target remote-fs.target ufw.service firewalld.service nftables.service
# Docker closes the FORWARD chain only if it is the one to turn forwarding on.
After=docker.service
RequiresMountsFor=/var/lib/thole /var/lib/kubelet /var/lib/etcd /var/log
StartLimitIntervalSec=0

[Service]
Type=notify
ExecStart=%s agent
Restart=always
RestartSec=2
TimeoutStartSec=5min
# containerd, etcd and the kubelet outlive the agent, in this unit's cgroup.
KillMode=process
Delegate=yes
OOMPolicy=continue
OOMScoreAdjust=-999
TasksMax=infinity
LimitNPROC=infinity
LimitNOFILE=1048576

[Install]
WantedBy=multi-user.target
`

func renderUnit(program string) ([]byte, error) {
	// systemd refuses these in a program's path, however they are quoted.
	if strings.ContainsAny(program, `"'\$`) || strings.ContainsFunc(program, unicode.IsControl) {
		return nil, fmt.Errorf("systemd cannot run %q; move it to a path without quotes, backslashes, dollar signs or control characters", program)
	}
	if program = strings.ReplaceAll(program, "%", "%%"); strings.Contains(program, " ") {
		program = `"` + program + `"`
	}
	return fmt.Appendf(nil, unitText, program), nil
}
