package resources

import "github.com/cosi-project/runtime/pkg/resource/meta"

// Notices say where the node has met other software on its host, and what it did. Unlike a
// Diagnostic, a Notice does not fail the cluster's health checks.
var Notices = own[Notice]("Notices", meta.NonSensitive, [2]string{"Message", "message"})

// Notice is one such case.
type Notice struct {
	Message string `yaml:"message"`
}
