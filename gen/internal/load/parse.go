package load

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"strings"
	"time"

	"modernc.org/cc/v4"

	"github.com/perfloom/perfloom/gen/internal/headers"
)

// Limits on what reaches the C parser, which recurses and expands macros
// without any of its own.
const (
	maxNesting   = 64
	maxExpansion = 1 << 19 // tokens; the pin needs about a twentieth
)

// borrowedABIs names, for architectures that cc does not know, one that differs
// only in byte order.
var borrowedABIs = map[string]string{"mips": "arm", "mipsle": "arm", "mips64": "mips64le", "ppc64": "ppc64le"}

const predefinedName = "<predefined>"

// A translation is some headers as one architecture's compiler sees them.
type translation struct {
	*cc.AST
	included map[string]bool
}

// translate parses and type-checks files, with no help from a C compiler.
func translate(tree *headers.Tree, arch headers.Arch, files []headers.File) (_ *translation, err error) {
	defer func() {
		// cc panics on some malformed input.
		if r := recover(); r != nil {
			err = fmt.Errorf("%s: the C parser gave up: %v", files[0].Path, r)
		}
	}()
	abi, err := newABI(arch)
	if err != nil {
		return nil, err
	}
	sources := []cc.Source{{Name: predefinedName, Value: predefined(arch, abi)}}
	for _, f := range files {
		if err := checkNesting(f); err != nil {
			return nil, err
		}
		sources = append(sources, cc.Source{Name: f.Path, Value: string(f.Text)})
	}
	includes := &includeFS{tree: tree, arch: arch, opened: map[string]bool{predefinedName: true}}
	ast, err := cc.Translate(&cc.Config{
		ABI:             abi,
		FS:              includes,
		FSOnly:          true,
		IncludePaths:    []string{"@", "."},
		SysIncludePaths: []string{"."},
		EvalAllMacros:   true,
		ExpansionLimit:  maxExpansion,
		Header:          true,
		ABILayout:       true,
	}, sources)
	if err != nil {
		return nil, errors.Join(includes.err, firstLines(err))
	}
	return &translation{ast, includes.opened}, nil
}

// own reports whether n is in a translated file and not in one that it includes.
func (t *translation) own(n cc.Node) bool {
	name := n.Position().Filename
	return name != "" && !t.included[name]
}

// position returns the file and line of n.
func position(n cc.Node) string {
	p := n.Position()
	return fmt.Sprintf("%s:%d", p.Filename, p.Line)
}

// firstLines shortens a list of the parser's errors, most of which follow from
// the first.
func firstLines(err error) error {
	const keep = 3
	lines := strings.SplitN(err.Error(), "\n", keep+1)
	return errors.New(strings.Join(lines[:min(len(lines), keep)], "\n"))
}

func newABI(arch headers.Arch) (*cc.ABI, error) {
	goarch := arch.GOARCH
	if borrowed, ok := borrowedABIs[goarch]; ok {
		goarch = borrowed
	}
	abi, err := cc.NewABI("linux", goarch)
	if err != nil {
		return nil, err
	}
	abi.ByteOrder = binary.LittleEndian
	if arch.BigEndian {
		abi.ByteOrder = binary.BigEndian
	}
	return abi, nil
}

// predefined returns what a compiler knows before it reads any file.
func predefined(arch headers.Arch, abi *cc.ABI) string {
	order := 1234
	if arch.BigEndian {
		order = 4321
	}
	var b strings.Builder
	fmt.Fprintf(&b, `int __predefined_declarator;
typedef unsigned long __predefined_size_t;
#define __linux__ 1
#define __GNUC__ 4
#define __extension__
#define __CHAR_BIT__ 8
#define __SIZEOF_LONG__ %d
#define __SIZEOF_POINTER__ __SIZEOF_LONG__
#define __ORDER_LITTLE_ENDIAN__ 1234
#define __ORDER_BIG_ENDIAN__ 4321
#define __BYTE_ORDER__ %d
`, abi.Types[cc.Long].Size, order)
	for _, define := range arch.Defines {
		name, value, ok := strings.Cut(define, "=")
		if !ok {
			value = "1"
		}
		fmt.Fprintf(&b, "#define %s %s\n", name, value)
	}
	return b.String()
}

// checkNesting refuses brackets that nest deeper than any header's do. Those in
// comments count too, so the depth never goes below zero.
func checkNesting(f headers.File) error {
	depth, line := 0, 1
	for _, c := range f.Text {
		switch c {
		case '\n':
			line++
		case '(', '[', '{':
			if depth++; depth > maxNesting {
				return fmt.Errorf("%s:%d: brackets nest deeper than the limit of %d", f.Path, line, maxNesting)
			}
		case ')', ']', '}':
			depth = max(depth-1, 0)
		}
	}
	return nil
}

// includeFS serves #include from a tree, and notes what was asked for.
type includeFS struct {
	tree   *headers.Tree
	arch   headers.Arch
	opened map[string]bool
	err    error // why a file that exists could not be read: cc only says "not found"
}

func (s *includeFS) Open(name string) (fs.File, error) {
	f, err := s.tree.Include(s.arch, name)
	if err != nil {
		if !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, fs.ErrInvalid) {
			s.err = err
		}
		return nil, err
	}
	s.opened[filepath.FromSlash(name)] = true
	return memFile{bytes.NewReader(f.Text)}, nil
}

// A memFile is a regular file in memory, and its own FileInfo.
type memFile struct{ *bytes.Reader }

func (f memFile) Stat() (fs.FileInfo, error) { return f, nil }
func (memFile) Close() error                 { return nil }
func (memFile) Name() string                 { return "" }
func (memFile) Mode() fs.FileMode            { return 0o444 }
func (memFile) ModTime() time.Time           { return time.Time{} }
func (memFile) IsDir() bool                  { return false }
func (memFile) Sys() any                     { return nil }
