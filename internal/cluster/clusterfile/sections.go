package clusterfile

import (
	"io"
	"net/netip"
	"net/url"
	"os"
	"strconv"

	"go.yaml.in/yaml/v4"

	"github.com/tholepin/thole/internal/backup"
	"github.com/tholepin/thole/internal/cluster/sshinstall"
	"github.com/tholepin/thole/internal/config/settings"
)

// This file reads the sections install, backups and addons.

// Install says how Thole is installed on a node that has ssh.
type Install struct {
	sshinstall.Source
	// Flags are the agent's settings, as "thole install" takes them.
	Flags []string
}

func (r *reader) readInstall(path string, section *yaml.Node) {
	install := &r.file.Install
	r.mapping(path, section, keys{
		// Whether they exist is not checked here: only whoever adds a node needs them.
		"release": func(field string, value *yaml.Node) { install.Release = r.file.Beside(r.text(field, value)) },
		"bundle":  func(field string, value *yaml.Node) { install.Bundle = r.file.Beside(r.text(field, value)) },
		"flags": func(field string, value *yaml.Node) {
			install.Flags = r.words(field, value)
			var given settings.Settings
			flags := given.Flags()
			flags.SetOutput(io.Discard)
			err := flags.Parse(install.Flags)
			if err == nil {
				err = given.Check()
			}
			switch {
			case err != nil:
				r.refuse(field, value, "%v; these are flags of 'thole agent'", err)
			case flags.NArg() > 0:
				r.refuse(field, value, "%q is not a flag", flags.Arg(0))
			case given.Config != "":
				r.refuse(field, value, "--config cannot be set, as the node gets its config from this file")
			}
		},
	})
}

// CheckInstall says whether the files of the section install are there.
func (f *File) CheckInstall() error {
	for _, path := range []string{f.Install.Release, f.Install.Bundle} {
		if _, err := os.Stat(path); path != "" && err != nil {
			return f.Mistake(f.installLine, "%v; paths are relative to this file", err)
		}
	}
	return nil
}

func (r *reader) readBackups(path string, section *yaml.Node) {
	f := r.file
	f.Backups = &backup.Target{Keep: backup.DefaultKeep}
	given := r.mapping(path, section, keys{
		"url": func(field string, value *yaml.Node) {
			f.Backups.URL = r.text(field, value)
			if err := backup.CheckURL(f.Backups.URL); err != nil {
				r.refuse(field, value, "%v", err)
			}
		},
		"region": func(field string, value *yaml.Node) { f.Backups.Region = r.text(field, value) },
		"keep": func(field string, value *yaml.Node) {
			var err error
			if f.Backups.Keep, err = strconv.Atoi(value.Value); err != nil || f.Backups.Keep < 1 {
				r.refuse(field, value, "must be a number, and at least 1")
			}
		},
		"keys": func(field string, value *yaml.Node) {
			f.backupKeys = source{path: r.text(field, value), line: value.Line}
		},
		"keysCommand": func(field string, value *yaml.Node) {
			f.backupKeys = source{command: r.command(field, value), line: value.Line}
		},
	})
	if given == nil {
		return
	}
	r.require(path, section, given, "url")
	if (given["keys"] == nil) == (given["keysCommand"] == nil) {
		r.refuse(path, section, "needs either keys, a file with accessKeyID and secretAccessKey, or keysCommand, a program that prints them")
	}
}

func (r *reader) readAddons(path string, list *yaml.Node) {
	r.file.addonsLine = list.Line
	r.list(path, list, func(field string, item *yaml.Node) {
		var err error
		if item.Kind != yaml.ScalarNode {
			r.refuse(field, item, "must be a name, such as storage or loadbalancer=192.0.2.240-192.0.2.250")
		} else if r.file.addons, err = r.file.addons.With(item.Value); err != nil {
			r.refuse(field, item, "%v", err)
		}
	})
}

// addresses returns those of the nodes, and that of the endpoint if it is one.
func (f *File) addresses() (all []netip.Addr) {
	for _, node := range f.Nodes {
		all = append(all, node.Address)
	}
	if endpoint, err := url.Parse(f.Endpoint); err == nil {
		if address, err := netip.ParseAddr(endpoint.Hostname()); err == nil {
			all = append(all, address)
		}
	}
	return all
}
