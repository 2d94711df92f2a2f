// Licenses prints the licences and notices of all that is linked into the Go
// programs that it is given.
//
// It asks the programs themselves what they contain, and fails on a module that
// has no licence, so the text cannot fall behind the build.
package main

import (
	"bufio"
	"bytes"
	"debug/buildinfo"
	"encoding/json"
	"fmt"
	"io"
	"io/fs"
	"log"
	"maps"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"regexp"
	"runtime/debug"
	"slices"
	"strings"
	"unicode"
)

const (
	ownModule = "github.com/tholepin/thole"
	preface   = `The programs of Thole contain the following software. The source of each module,
at the version named, can be had with 'go mod download MODULE@VERSION'.
`
)

var notice = regexp.MustCompile(`(?i)^(([a-z0-9]+[-_.])?(un)?licen[cs]e|copying|copyright|notice|patents)([-_.].*)?$`)

func main() {
	log.SetFlags(0)
	out := bufio.NewWriter(os.Stdout)
	if err := report(out, os.Args[1:]); err != nil {
		log.Fatal("collect licences: ", err)
	}
	if err := out.Flush(); err != nil {
		log.Fatal(err)
	}
}

func report(out io.Writer, programs []string) error {
	users := map[string][]string{}
	for _, program := range programs {
		info, err := buildinfo.ReadFile(program)
		if err != nil {
			return err
		}
		for _, module := range modules(info) {
			users[module] = append(users[module], filepath.Base(program))
		}
	}
	env, err := exec.Command("go", "env", "-json", "GOROOT", "GOMODCACHE").Output()
	if err != nil {
		return fmt.Errorf("run go env: %w", err)
	}
	var dirs struct{ GOROOT, GOMODCACHE string }
	if err := json.Unmarshal(env, &dirs); err != nil {
		return err
	}

	fmt.Fprint(out, preface)
	// Distributions move GOROOT/LICENSE. What Go vendors has the same one, and stays.
	if err := section(out, "Go's runtime and standard library", filepath.Join(dirs.GOROOT, "src/vendor/golang.org/x/net")); err != nil {
		return err
	}
	for _, module := range slices.Sorted(maps.Keys(users)) {
		title := fmt.Sprintf("%s\nin %s", module, strings.Join(users[module], ", "))
		if err := section(out, title, filepath.Join(dirs.GOMODCACHE, escape(module))); err != nil {
			return fmt.Errorf("%s: %w; if Go's module cache was cleaned, remove bin and build again", module, err)
		}
	}
	return nil
}

// modules returns the others' modules in a program, as PATH@VERSION.
func modules(info *debug.BuildInfo) []string {
	var names []string
	for _, module := range append([]*debug.Module{&info.Main}, info.Deps...) {
		if module.Replace != nil {
			module = module.Replace
		}
		if module.Path != ownModule {
			names = append(names, module.Path+"@"+module.Version)
		}
	}
	return names
}

// escape spells a module as Go's cache does, where "A" is "!a".
func escape(module string) string {
	var escaped strings.Builder
	for _, r := range module {
		if unicode.IsUpper(r) {
			escaped.WriteByte('!')
		}
		escaped.WriteRune(unicode.ToLower(r))
	}
	return escaped.String()
}

// section prints a module's notices, with those of the code that it has taken in.
func section(out io.Writer, title, dir string) error {
	fmt.Fprintf(out, "\n%[1]s\n%[2]s\n%[1]s\n", strings.Repeat("=", 79), title)
	files, licensed := os.DirFS(dir), false
	err := fs.WalkDir(files, ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && (entry.Name() == "testdata" || name != "." && strings.HasPrefix(entry.Name(), ".")):
			return fs.SkipDir
		case entry.IsDir() || !notice.MatchString(entry.Name()) || slices.Contains([]string{".go", ".sh", ".yml", ".yaml"}, path.Ext(name)):
			return nil
		}
		text, err := fs.ReadFile(files, name)
		fmt.Fprintf(out, "\n--- %s\n\n%s\n", name, bytes.TrimSpace(text))
		licensed = licensed || path.Dir(name) == "."
		return err
	})
	if err == nil && !licensed {
		return fmt.Errorf("%s has no licence file", dir)
	}
	return err
}
