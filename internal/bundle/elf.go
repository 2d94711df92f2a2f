package bundle

import (
	"bufio"
	"debug/elf"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"path/filepath"
	"strings"
)

// elfObject is an ELF file, with the loader and libraries that its headers ask for.
type elfObject struct {
	file    string // with symlinks resolved
	machine elf.Machine
	class   elf.Class
	loader  string
	needed  []string
	runPath []string
}

// readObject parses an ELF file from its segments, as the loader does. debug/elf's own
// accessors read sections, which are unusable in some patched programs, such as
// conda-forge's.
func readObject(file string) (elfObject, error) {
	file, err := filepath.EvalSymlinks(file)
	if err != nil {
		return elfObject{}, err
	}
	f, err := elf.Open(file)
	if err != nil {
		return elfObject{}, fmt.Errorf("read %s as ELF: %w", file, err)
	}
	defer f.Close()

	o := elfObject{file: file, machine: f.Machine, class: f.Class}
	for _, segment := range f.Progs {
		switch segment.Type {
		case elf.PT_INTERP:
			// Some programs name a loader and no library; ldd calls them static, yet they cannot start without it.
			o.loader, err = readString(segment.Open())
		case elf.PT_DYNAMIC:
			err = o.readDynamic(f, segment)
		default:
		}
		if err != nil {
			return elfObject{}, fmt.Errorf("read segment %s of %s: %w", segment.Type, file, err)
		}
	}
	return o, nil
}

func (o *elfObject) readDynamic(f *elf.File, segment *elf.Prog) error {
	values, err := dynamicValues(f, segment.Open())
	if err != nil {
		return err
	}
	if o.needed, err = dynamicStrings(f, values, elf.DT_NEEDED); err != nil {
		return err
	}
	origin := strings.NewReplacer("$ORIGIN", filepath.Dir(o.file), "${ORIGIN}", filepath.Dir(o.file))
	for _, tag := range []elf.DynTag{elf.DT_RUNPATH, elf.DT_RPATH} {
		lists, err := dynamicStrings(f, values, tag)
		if err != nil {
			return err
		}
		for _, list := range lists {
			o.runPath = append(o.runPath, filepath.SplitList(origin.Replace(list))...)
		}
	}
	return nil
}

func dynamicValues(f *elf.File, r io.Reader) (map[elf.DynTag][]uint64, error) {
	values := map[elf.DynTag][]uint64{}
	for {
		var dyn elf.Dyn64
		var err error
		if f.Class == elf.ELFCLASS64 {
			err = binary.Read(r, f.ByteOrder, &dyn)
		} else {
			var short elf.Dyn32
			err = binary.Read(r, f.ByteOrder, &short)
			dyn = elf.Dyn64{Tag: int64(short.Tag), Val: uint64(short.Val)}
		}
		tag := elf.DynTag(dyn.Tag)
		if err != nil || tag == elf.DT_NULL {
			return values, err
		}
		values[tag] = append(values[tag], dyn.Val)
	}
}

// dynamicStrings returns a tag's values, which are offsets into the string table.
func dynamicStrings(f *elf.File, values map[elf.DynTag][]uint64, tag elf.DynTag) ([]string, error) {
	var texts []string
	for _, offset := range values[tag] {
		if len(values[elf.DT_STRTAB]) == 0 {
			return nil, errors.New("no string table")
		}
		text, err := stringAt(f, values[elf.DT_STRTAB][0]+offset)
		if err != nil {
			return nil, err
		}
		texts = append(texts, text)
	}
	return texts, nil
}

func stringAt(f *elf.File, address uint64) (string, error) {
	for _, p := range f.Progs {
		if p.Type == elf.PT_LOAD && address >= p.Vaddr && address-p.Vaddr < p.Filesz {
			return readString(io.NewSectionReader(p, int64(address-p.Vaddr), math.MaxInt32))
		}
	}
	return "", fmt.Errorf("address %#x is in no segment", address)
}

func readString(r io.Reader) (string, error) {
	text, err := bufio.NewReader(r).ReadString(0)
	return strings.TrimSuffix(text, "\x00"), err
}
