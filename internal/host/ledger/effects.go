//go:build linux

package ledger

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"syscall"

	"github.com/tholepin/thole/internal/host/files"
	"github.com/tholepin/thole/internal/host/links"
	"github.com/tholepin/thole/internal/host/nft"
)

// As with Link and Table, the ledger only records and removes these kinds; the caller
// creates them.
const (
	// Rule is the routing rules of a links.Policy. The change's name is the policy's String.
	Rule Kind = "rule"
	// Socket is a Unix socket, which a process that is killed leaves behind.
	Socket Kind = "socket"
)

// FirewallRule is the kind of an AddFirewallRule.
const FirewallRule Kind = "firewall rule"

// withParents inserts, before each File, Copy or Dir change, a Dir change for each of its
// parent folders.
func withParents(changes []Change) []Change {
	var all []Change
	for _, change := range changes {
		at := len(all)
		for dir := filepath.Dir(change.Name); slices.Contains([]Kind{File, Copy, Dir}, change.Kind) && dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
			all = slices.Insert(all, at, Change{Kind: Dir, Name: dir})
		}
		all = append(all, change)
	}
	return all
}

// inspect returns what a change would replace, and whether the host already has the change.
func inspect(change Change) (before *Before, satisfied bool, err error) {
	if change.Append {
		content, err := os.ReadFile(change.Name)
		if errors.Is(err, fs.ErrNotExist) {
			err = errors.New("there is no file to append to")
		}
		return nil, bytes.Contains(content, change.Content), err
	}
	switch change.Kind {
	case Setting:
		value, err := os.ReadFile(change.Name)
		if change.fingerprint != "" {
			return &Before{Content: value}, number(value) >= number(change.Content), err
		}
		// Compare field by field: the kernel prints the numbers of one value with tabs between them.
		same := slices.EqualFunc(bytes.Fields(value), bytes.Fields(change.Content), bytes.Equal)
		return &Before{Content: value}, same, err
	case File:
		info, err := os.Stat(change.Name)
		if errors.Is(err, fs.ErrNotExist) {
			return nil, false, nil
		} else if err != nil {
			return nil, false, err
		}
		content, err := os.ReadFile(change.Name)
		stat := info.Sys().(*syscall.Stat_t)
		before = &Before{Content: content, Mode: info.Mode(), Ownership: &Ownership{UID: int(stat.Uid), GID: int(stat.Gid)}}
		return before, bytes.Equal(content, change.Content) && info.Mode() == change.Mode, err
	case Module:
		return nil, moduleLoaded(change.Name), nil
	case Dir, Copy:
		return nil, files.Exists(change.Name), nil
	case FirewallRule:
		open, err := change.opening.InEffect()
		return nil, open, err
	default:
		return nil, false, nil
	}
}

func perform(change Change) error {
	if change.Append {
		return edit(change.Name, func(content []byte) []byte { return append(content, change.Content...) })
	}
	switch change.Kind {
	case Setting:
		return writeSetting(change.Name, change.Content)
	case File:
		return files.Write(resolveSymlinks(change.Name), change.Content, files.Access{Mode: change.Mode})
	case Copy:
		return makeCopy(change.source, change.Name)
	case Module:
		return loadModule(change.Name, change.Content)
	case Dir:
		return os.Mkdir(change.Name, 0o755)
	case FirewallRule:
		return change.opening.Add()
	default:
		return nil
	}
}

func revert(record Record) error {
	var err error
	switch {
	case othersRelyOn(record), replacedMinimum(record):
	case record.Kind == Copy:
		err = removeCopy(record)
	case record.Kind == Setting:
		err = writeSetting(record.Name, record.Before.Content)
	case record.Appended != "":
		err = edit(record.Name, func(content []byte) []byte { return bytes.Replace(content, []byte(record.Appended), nil, 1) })
	case record.Kind == File && record.Before != nil:
		err = restore(resolveSymlinks(record.Name), *record.Before)
	case record.Kind == File || record.Kind == Socket:
		err = files.Remove(record.Name)
	case record.Kind == Dir:
		err = removeDir(record.Name)
	case record.Kind == FirewallRule:
		err = record.Opening.Remove()
	case record.Kind == Module:
		unloadModule(record.Name)
	case record.Kind == Link:
		err = links.Remove(record.Name)
	case record.Kind == Table:
		err = nft.Remove(record.Name)
	case record.Kind == Rule:
		var policy links.Policy
		if policy, err = links.ParsePolicy(record.Name); err == nil {
			err = policy.Remove()
		}
	default:
		err = revertExternal(record)
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

// replacedMinimum reports whether a setting that AtLeast raised has been given another value since.
func replacedMinimum(record Record) bool {
	if record.Kind != Setting || record.Fingerprint == "" {
		return false
	}
	value, _ := os.ReadFile(record.Name) // A setting that is gone needs no undoing either.
	return string(bytes.TrimSpace(value)) != record.Fingerprint
}

// number returns 0 for a text that is no number.
func number(text []byte) uint64 {
	value, _ := strconv.ParseUint(string(bytes.TrimSpace(text)), 10, 64)
	return value
}

// restore writes a file back with its earlier content, owner and mode. The mode is set
// last: a change of owner clears the set-ID bits, and they must never be set while
// root owns the file.
func restore(path string, before Before) error {
	if before.Ownership == nil {
		return files.Write(path, before.Content, files.Access{Mode: before.Mode})
	}
	if err := files.Write(path, before.Content, files.Access{Mode: before.Mode.Perm()}); err != nil {
		return err
	}
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NOFOLLOW, 0)
	if err != nil {
		return err
	}
	defer file.Close()
	if err := file.Chown(before.Ownership.UID, before.Ownership.GID); err != nil {
		return err
	}
	return errors.Join(file.Chmod(before.Mode), file.Sync())
}

// removeDir removes an empty folder. One that something else has filled, mounted on or
// replaced stays, without an error.
func removeDir(path string) error {
	err := syscall.Rmdir(path)
	if errors.Is(err, syscall.ENOTEMPTY) || errors.Is(err, syscall.EBUSY) || errors.Is(err, syscall.ENOTDIR) {
		return nil
	}
	return err
}

// edit changes a file in place, so that it keeps its owner, mode and security labels.
func edit(path string, change func([]byte) []byte) error {
	content, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	content = change(content)
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	_, err = file.Write(content)
	return errors.Join(err, file.Truncate(int64(len(content))), file.Sync(), file.Close())
}

func writeSetting(path string, value []byte) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_TRUNC, 0)
	if err != nil {
		return err
	}
	_, err = file.Write(value)
	return errors.Join(err, file.Close())
}

// resolveSymlinks returns the target of path, so that a write does not replace a
// symlink with a file.
func resolveSymlinks(path string) string {
	if target, err := filepath.EvalSymlinks(path); err == nil {
		return target
	}
	return path
}
