package bundle

import (
	"fmt"
	"path"
	"path/filepath"
	"slices"
	"strings"
)

// libDir is where an image's shared libraries go. The image sets LD_LIBRARY_PATH to
// it, because loaders differ in their default search paths.
const libDir = "/usr/local/lib"

// systemLibDirs are searched after a file's own run path and after the loader's real
// folder, which on Debian is the multiarch one.
var systemLibDirs = []string{"/lib64", "/usr/lib64", "/lib", "/usr/lib", "/usr/local/lib"}

// putProgram adds a program with its loader and every library that it needs.
// The libraries in optional are ones it opens at run time, added where this machine has them.
func (r rootfs) putProgram(name string, program elfObject, optional ...string) error {
	r.put(name, copiedEntry(program.file, 0o755))
	if program.loader == "" {
		return nil
	}
	loader, err := filepath.EvalSymlinks(program.loader)
	if err != nil {
		return fmt.Errorf("find the loader of %s: %w", program.file, err)
	}
	r.put(program.loader, copiedEntry(loader, 0o755))

	dirs := slices.Concat(program.runPath, []string{filepath.Dir(loader)}, systemLibDirs)
	for _, soname := range optional {
		if _, ok := findLibrary(soname, program, dirs); ok {
			program.needed = append(slices.Clip(program.needed), soname)
		}
	}
	// The loader is marked as seen: the C library lists it as a dependency, and it was
	// added above.
	return r.putLibraries(program, dirs, map[string]bool{path.Base(program.loader): true})
}

func (r rootfs) putLibraries(dependent elfObject, dirs []string, seen map[string]bool) error {
	for _, soname := range dependent.needed {
		if seen[soname] {
			continue
		}
		seen[soname] = true
		library, ok := findLibrary(soname, dependent, dirs)
		if !ok {
			return fmt.Errorf("find library %s of %s: not in its run path or in %s", soname, dependent.file, strings.Join(dirs, ", "))
		}
		name := path.Join(libDir, soname)
		if other, ok := r[name]; ok && other.source != library.file {
			return fmt.Errorf("add library %s: the image needs both %s and %s", soname, other.source, library.file)
		}
		r.put(name, copiedEntry(library.file, 0o755))
		if err := r.putLibraries(library, dirs, seen); err != nil {
			return err
		}
	}
	return nil
}

// findLibrary searches the run path of dependent, then dirs. Like the loader, it skips
// files for other architectures.
func findLibrary(soname string, dependent elfObject, dirs []string) (elfObject, bool) {
	for _, dir := range slices.Concat(dependent.runPath, dirs) {
		library, err := readObject(filepath.Join(dir, soname))
		if err == nil && library.machine == dependent.machine && library.class == dependent.class {
			return library, true
		}
	}
	return elfObject{}, false
}
