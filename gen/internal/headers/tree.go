// Package headers finds the kernel's UAPI headers: in the pinned package, or
// in a tree that a distribution or "make headers_install" has installed.
package headers

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
)

// The headers that are translated, as they are included.
const (
	PerfEvent    = "linux/perf_event.h"
	HWBreakpoint = "linux/hw_breakpoint.h"
	PerfRegs     = "asm/perf_regs.h"
)

// MaxSize is the size of the largest header that is read, about twenty times
// that of perf_event.h.
const MaxSize = 1 << 20

// A File is a header, with line ends of LF and without a byte order mark.
type File struct {
	Path string
	Text []byte
}

// A Tree is a set of installed headers for one or more architectures.
type Tree struct {
	Source    string // where it came from, in words
	Pinned    bool   // it is the pin, which the generator's tables describe exactly
	PerfEvent File

	common string            // the folder that holds linux/
	asm    map[string]string // for each family, the folder that holds its asm/
}

// Open reads the tree under dir. The asm folders may be beside linux/, as the
// kernel installs them, or one level down, as in Debian and in the pin.
func Open(dir string) (*Tree, error) {
	if _, err := os.ReadDir(dir); err != nil {
		return nil, err
	}
	for _, layout := range []struct{ root, common string }{
		{".", "."}, {".", "any-linux-any"}, {"include", "."}, {"usr/include", "."},
	} {
		root := filepath.Join(dir, layout.root)
		t := &Tree{common: filepath.Join(root, layout.common)}
		var err error
		if t.PerfEvent, err = ReadFile(filepath.Join(t.common, PerfEvent)); errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			return nil, err
		}
		if t.asm, err = findFamilies(root); err != nil {
			return nil, err
		}
		t.Source = t.release()
		return t, nil
	}
	return nil, fmt.Errorf("%s holds no %s: name a tree of installed headers, such as /usr/include or the output of \"make headers_install\"", dir, PerfEvent)
}

// findFamilies looks for asm folders in root and its children, and tells whose
// they are by their content, since their names follow no one rule.
func findFamilies(root string) (map[string]string, error) {
	entries, err := os.ReadDir(root)
	if err != nil {
		return nil, err
	}
	dirs := []string{root}
	for _, e := range entries {
		dirs = append(dirs, filepath.Join(root, e.Name()))
	}
	found := map[string]string{}
	for _, dir := range dirs {
		// Most of these do not exist, and then match nothing.
		regs, _ := ReadFile(filepath.Join(dir, PerfRegs))
		order, _ := ReadFile(filepath.Join(dir, "asm/byteorder.h"))
		for _, a := range Archs {
			if found[a.Family] == "" && (bytes.Contains(regs.Text, []byte("PERF_REG_"+a.Family+"_")) ||
				bytes.Contains(order.Text, []byte("_ASM_"+a.Family+"_BYTEORDER"))) {
				found[a.Family] = dir
			}
		}
	}
	if len(found) == 0 {
		return nil, fmt.Errorf("%s holds no asm folder for any architecture of Go; if it is the kernel's source, run \"make headers_install\" there and name usr/include", root)
	}
	return found, nil
}

var versionCode = regexp.MustCompile(`LINUX_VERSION_CODE\s+(\d+)`)

// release names the kernel that the tree came from.
func (t *Tree) release() string {
	f, _ := ReadFile(filepath.Join(t.common, "linux/version.h")) // optional
	if m := versionCode.FindSubmatch(f.Text); m != nil {
		if code, err := strconv.Atoi(string(m[1])); err == nil {
			return fmt.Sprintf("Linux %d.%d.%d", code>>16, code>>8&0xff, code&0xff)
		}
	}
	return "Linux of unknown version"
}

// With returns a copy of the tree that has another perf_event.h.
func (t *Tree) With(perfEvent File) *Tree {
	sum := sha256.Sum256(perfEvent.Text)
	other := *t
	other.Source = fmt.Sprintf("a perf_event.h with SHA-256 %x, and otherwise %s", sum[:8], t.release())
	other.Pinned = false
	other.PerfEvent = perfEvent
	return &other
}

// Archs returns the architectures that the tree holds.
func (t *Tree) Archs() []Arch {
	var held []Arch
	for _, a := range Archs {
		if t.asm[a.Family] != "" {
			held = append(held, a)
		}
	}
	return held
}

// IncludePath returns the folders that a compiler for a would search, in order.
func (t *Tree) IncludePath(a Arch) []string { return []string{t.asm[a.Family], t.common} }

// Include reads the header that #include <name> means on a.
func (t *Tree) Include(a Arch, name string) (File, error) {
	if !fs.ValidPath(name) {
		return File{}, &fs.PathError{Op: "include", Path: name, Err: fs.ErrInvalid}
	}
	for _, dir := range t.IncludePath(a) {
		if f, err := ReadFile(filepath.Join(dir, name)); !errors.Is(err, fs.ErrNotExist) {
			return f, err
		}
	}
	return File{}, &fs.PathError{Op: "include", Path: name, Err: fs.ErrNotExist}
}

// ReadFile reads a header, however an editor has saved it.
func ReadFile(path string) (File, error) {
	f, err := os.Open(path)
	if err != nil {
		return File{}, err
	}
	defer f.Close()
	text, err := io.ReadAll(io.LimitReader(f, MaxSize+1))
	switch {
	case err != nil:
		return File{}, err
	case len(text) > MaxSize:
		return File{}, fmt.Errorf("%s is larger than the limit of %d bytes for a header", path, MaxSize)
	case bytes.IndexByte(text, 0) >= 0:
		return File{}, fmt.Errorf("%s holds NUL bytes: a header must be ASCII or UTF-8 text, not UTF-16 or compressed", path)
	}
	text = bytes.TrimPrefix(text, []byte("\ufeff"))
	text = bytes.ReplaceAll(text, []byte("\r\n"), []byte("\n"))
	text = bytes.ReplaceAll(text, []byte("\r"), []byte("\n"))
	if !bytes.HasSuffix(text, []byte("\n")) {
		text = append(text, '\n')
	}
	return File{path, text}, nil
}
