package symbol

import (
	"bytes"
	"encoding/hex"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// A place is a path, which may be one in a process's own view of the file system.
type place struct {
	jail string // if set, path is below this folder, and no link leads out of it
	path string
}

func (p place) join(elem ...string) place {
	return place{p.jail, filepath.Join(p.path, filepath.Join(elem...))}
}

func (p place) String() string { return filepath.Join(p.jail, p.path) }

// open opens a regular file. Opening a pipe could block, and opening a device could do anything.
func (p place) open() (*os.File, fs.FileInfo, error) {
	stat, open, path := os.Stat, os.OpenFile, p.path
	if p.jail != "" {
		root, err := os.OpenRoot(p.jail)
		if err != nil {
			return nil, nil, err
		}
		defer root.Close()
		stat, open, path = root.Stat, root.OpenFile, strings.TrimPrefix(path, "/")
	}
	before, err := stat(path)
	if err != nil {
		return nil, nil, err
	}
	if !before.Mode().IsRegular() {
		return nil, nil, fmt.Errorf("%q is not a regular file", p)
	}
	f, err := open(path, os.O_RDONLY|openNonblock, 0)
	if err != nil {
		return nil, nil, err
	}
	info, err := f.Stat()
	if err != nil || !os.SameFile(before, info) {
		f.Close()
		return nil, nil, errors.Join(err, fmt.Errorf("%q was replaced while it was opened", p))
	}
	return f, info, nil
}

// A binaryFile is an open ELF file.
type binaryFile struct {
	*elfFile
	file *os.File
	info fs.FileInfo
}

func openBinary(p place) (*binaryFile, error) {
	f, info, err := p.open()
	if err != nil {
		return nil, err
	}
	e, err := parseELF(f, info.Size())
	if err != nil {
		f.Close()
		return nil, fmt.Errorf("%q: %w", p, err)
	}
	return &binaryFile{e, f, info}, nil
}

func (b *binaryFile) close() { b.file.Close() }

// firstBinary opens the first of some places that has an acceptable file.
func firstBinary(places []place, accept func(*binaryFile) bool) *binaryFile {
	for _, p := range places {
		if b, err := openBinary(p); err == nil {
			if accept(b) {
				return b
			}
			b.close()
		}
	}
	return nil
}

// sameBuildID allows for perf.data, where ids are padded or cut to 20 bytes.
func sameBuildID(a, b string) bool {
	const digits = 40
	trim := func(id string) string { return strings.TrimRight(id[:min(len(id), digits)], "0") }
	return a != "" && b != "" && strings.EqualFold(trim(a), trim(b))
}

// A debugSearch knows where the debug files of one binary may be.
type debugSearch struct {
	roots []place // of file systems
	trees []place // folders such as /usr/lib/debug
	dir   string  // the binary's
}

// debugPlaces returns the search for a binary at a path. first, if set, is a root to try before o.Roots.Files.
func (o Options) debugPlaces(first place, path string) debugSearch {
	s := debugSearch{dir: filepath.Dir(path), roots: []place{{path: o.Roots.Files + "/"}}}
	if first != (place{}) && first != s.roots[0] {
		s.roots = slices.Insert(s.roots, 0, first)
	}
	for _, dir := range o.DebugDirs {
		s.trees = append(s.trees, place{path: dir})
	}
	for _, root := range s.roots {
		s.trees = append(s.trees, root.join("usr/lib/debug"))
	}
	return s
}

// byID returns the places for a build id in each .build-id tree.
func (s debugSearch) byID(id string, suffixes ...string) (places []place) {
	if b, err := hex.DecodeString(id); err != nil || len(b) < 2 {
		return nil
	}
	for _, tree := range s.trees {
		for _, suffix := range suffixes {
			places = append(places, tree.join(".build-id", id[:2], id[2:]+suffix))
		}
	}
	return places
}

// The names under which a .build-id tree keeps debug files and whole binaries, perf's included.
var (
	debugSuffixes  = []string{".debug", "/debug", "/elf"}
	binarySuffixes = []string{"", "/elf", "/vdso", ".debug", "/debug"}
)

// debugFile opens the file with e's debug information, found by build id or by .gnu_debuglink.
func (s debugSearch) debugFile(e *elfFile) *binaryFile {
	places := s.byID(e.buildID, debugSuffixes...)
	name, rest := e.link(".gnu_debuglink")
	if filepath.IsLocal(name) {
		for _, root := range s.roots {
			places = append(places, root.join(s.dir, name), root.join(s.dir, ".debug", name))
		}
		for _, tree := range s.trees {
			places = append(places, tree.join(s.dir, name))
		}
	}
	c := at(rest, uint64(max(len(rest)-4, 0)), e.big)
	sum := uint32(c.uint(4))
	return firstBinary(places, func(b *binaryFile) bool {
		if b.section(".debug_info") == nil && b.section(".symtab") == nil {
			return false
		}
		if e.buildID != "" && b.buildID != "" {
			return b.buildID == e.buildID
		}
		const maxSummed = 4 << 30
		h := crc32.NewIEEE()
		_, err := io.Copy(h, io.LimitReader(b.file, maxSummed))
		return err == nil && h.Sum32() == sum
	})
}

// sharedFile opens the file to which dwz moved part of e's DWARF. Both results are nil if there is none.
func (s debugSearch) sharedFile(e *elfFile) (*binaryFile, error) {
	name, rest := e.link(".gnu_debugaltlink")
	if name == "" {
		return nil, nil
	}
	id := hex.EncodeToString(rest)
	places := s.byID(id, debugSuffixes...)
	if _, below, ok := strings.Cut(name, "/.dwz/"); ok && filepath.IsLocal(below) {
		for _, tree := range s.trees {
			places = append(places, tree.join(".dwz", below))
		}
	}
	for _, root := range s.roots {
		places = append(places, root.join(filepath.Join("/", name)), root.join(filepath.Join(s.dir, name)))
	}
	if b := firstBinary(places, func(b *binaryFile) bool { return b.buildID == id }); b != nil {
		return b, nil
	}
	return nil, fmt.Errorf("some inlined frames have no name: shared DWARF %q: %w", name, fs.ErrNotExist)
}

// link reads a section that holds a file's name and then something to check it by.
func (e *elfFile) link(section string) (name string, rest []byte) {
	mem := budget(maxName)
	data, err := e.data(e.section(section), &mem)
	if err != nil {
		return "", nil
	}
	before, rest, _ := bytes.Cut(data, []byte{0})
	return string(before), rest
}
