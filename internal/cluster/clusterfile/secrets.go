package clusterfile

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/siderolabs/talos/pkg/machinery/config/machine"

	"github.com/tholepin/thole/internal/config"
	"github.com/tholepin/thole/internal/host/files"
)

// source is a file, or else a program that prints the same.
type source struct {
	path    string
	command []string
	line    int
}

// Terminal is where a program that reads secrets can ask for a passphrase.
type Terminal struct {
	In  io.Reader
	Err io.Writer
}

// run runs a program in the file's folder.
func (f *File) run(ctx context.Context, words []string, terminal Terminal) ([]byte, error) {
	command := exec.CommandContext(ctx, words[0], words[1:]...)
	command.Dir, command.Stdin, command.Stderr = filepath.Dir(f.Path), terminal.In, terminal.Err
	return command.Output()
}

// read also returns what to call the source in a message.
func (f *File) read(ctx context.Context, from source, terminal Terminal) (text []byte, name string, err error) {
	if from.command != nil {
		text, err = f.run(ctx, from.command, terminal)
		return text, "the output of " + from.command[0], err
	}
	text, err = os.ReadFile(f.Beside(from.path))
	return text, f.Beside(from.path), err
}

// SecretsPath returns the path of the secrets file, or "" if a command gives the secrets.
func (f *File) SecretsPath() string {
	if f.secrets.command != nil {
		return ""
	}
	return f.Beside(f.secrets.path)
}

// SecretsLine returns the line that names the secrets, or 0.
func (f *File) SecretsLine() int { return f.secrets.line }

// Secrets returns the cluster's secrets, or nil if there are none yet.
func (f *File) Secrets(ctx context.Context, terminal Terminal) (*config.Secrets, error) {
	text, name, err := f.read(ctx, f.secrets, terminal)
	if f.secrets.command == nil && errors.Is(err, fs.ErrNotExist) {
		return f.secretsOfWholeConfig()
	}
	var secrets *config.Secrets
	if err == nil {
		secrets, err = config.ParseSecrets(text)
	}
	if err != nil {
		return nil, f.Mistake(f.secrets.line, "read the secrets from %s: %v", name, err)
	}
	return secrets, nil
}

// secretsOfWholeConfig serves a file that has no secrets of its own, but a control plane's whole config.
func (f *File) secretsOfWholeConfig() (*config.Secrets, error) {
	for _, node := range f.Nodes {
		if node.whole != nil && node.Role == machine.TypeControlPlane {
			secrets, err := node.whole.Secrets()
			if err != nil {
				return nil, f.Mistake(node.Line, "take the cluster's secrets from this config: %v", err)
			}
			return secrets, nil
		}
	}
	return nil, nil
}

// CheckCanSave says whether SaveSecrets has anywhere to put them.
func (f *File) CheckCanSave() error {
	if f.secrets.command != nil && f.saveCommand == nil {
		return f.Mistake(f.secrets.line, "new secrets cannot be saved; add secretsSaveCommand, a program that stores its input where secretsCommand reads it")
	}
	return nil
}

// SaveSecrets replaces the cluster's secrets, and fails unless they can then be read back.
func (f *File) SaveSecrets(ctx context.Context, secrets *config.Secrets, terminal Terminal) error {
	text, err := secrets.Bytes()
	if err = cmp.Or(err, f.CheckCanSave()); err != nil {
		return err
	}
	if f.secrets.command == nil {
		err = replace(f.SecretsPath(), text)
	} else if _, err = f.run(ctx, f.saveCommand, Terminal{In: bytes.NewReader(text), Err: terminal.Err}); err != nil {
		err = fmt.Errorf("run %s: %w", f.saveCommand[0], err)
	}
	if err != nil {
		return fmt.Errorf("save the secrets: %w", err)
	}
	saved, err := f.Secrets(ctx, terminal)
	if err != nil {
		return err
	}
	if read, err := saved.Bytes(); err != nil || !bytes.Equal(read, text) {
		return f.Mistake(f.secrets.line, "secretsCommand does not print what secretsSaveCommand was given")
	}
	return nil
}

// RotateWholeConfigs gives the files of the nodes' whole configs the new CAs of a rotation.
func (f *File) RotateWholeConfigs(secrets *config.Secrets) error {
	for _, node := range f.Nodes {
		if node.whole == nil {
			continue
		}
		text, err := node.whole.AtRotationStep(secrets, config.DropOld)
		if err == nil {
			err = replace(node.wholePath, text)
		}
		if err != nil {
			return f.Mistake(node.Line, "put the new CAs in %s: %v", node.wholePath, err)
		}
	}
	return nil
}

// replace writes a secret file, or the one that it links to.
func replace(path string, text []byte) error {
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	return files.Write(path, text, files.Private)
}

// ReadBackupKeys completes Backups, if the file has that section. Call it before Config.
func (f *File) ReadBackupKeys(ctx context.Context, terminal Terminal) error {
	if f.Backups == nil {
		return nil
	}
	text, name, err := f.read(ctx, f.backupKeys, terminal)
	if err != nil {
		return f.Mistake(f.backupKeys.line, "read the keys of the backups from %s: %v", name, err)
	}
	root, err := parse(text)
	if err != nil && !errors.Is(err, errEmpty) {
		return f.Mistake(f.backupKeys.line, "read the keys of the backups from %s: %v", name, err)
	}
	var found struct {
		ID     string         `yaml:"accessKeyID"`
		Secret string         `yaml:"secretAccessKey"`
		SOPS   map[string]any `yaml:"sops"`
	}
	if root != nil {
		err = root.Decode(&found) // The error is not shown, as it could quote a key.
	}
	switch {
	case found.SOPS != nil:
		return f.Mistake(f.backupKeys.line, "%s is encrypted with SOPS; read it with 'keysCommand: [sops, -d, FILE]'", name)
	case err != nil || found.ID == "" || found.Secret == "":
		return f.Mistake(f.backupKeys.line, "%s must be YAML with the two lines 'accessKeyID: ...' and 'secretAccessKey: ...'", name)
	}
	f.Backups.AccessKeyID, f.Backups.SecretAccessKey = found.ID, found.Secret
	return nil
}
