//go:build linux

package doctor

import (
	"bytes"
	"io/fs"
)

func readSELinux(root fs.FS) (enforces bool) {
	mode, _ := fs.ReadFile(root, "sys/fs/selinux/enforce") // It is missing without SELinux.
	return bytes.HasPrefix(mode, []byte("1"))
}

// checkSELinux is a Warning because the outcome depends on the host's policy.
func checkSELinux(host facts) Findings {
	if !host.selinuxEnforces {
		return nil
	}
	return Findings{{
		ID: "selinux", Severity: Warning, Message: "SELinux is enforcing, and Thole labels neither its files nor containers, so the policy may deny them",
		Remedy:   "make it permissive, now and at each boot:",
		Commands: []string{"setenforce 0", "sed -i 's/^SELINUX=enforcing/SELINUX=permissive/' /etc/selinux/config"},
	}}
}
