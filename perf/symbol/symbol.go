package symbol

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/ianlancetaylor/demangle"

	"github.com/perfloom/perfloom/internal/host"
)

var (
	// ErrNotFound says that no symbol has the name or covers the address.
	ErrNotFound = errors.New("no such symbol")
	// ErrAmbiguous says that a name belongs to several addresses.
	ErrAmbiguous = errors.New("ambiguous symbol")
	// ErrChanged says that the file or kernel at hand is not the one that was mapped.
	ErrChanged = errors.New("not the binary that ran")

	errDamaged  = errors.New("damaged or cut short")
	errTooLarge = errors.New("too large for Options.MaxBytes")
)

// A Symbol is a function or a variable.
type Symbol struct {
	Name string // as the symbol table has it; see [Demangle]
	Addr uint64
	Size uint64 // zero if the table gives none
}

// A Frame is a place in a function. Whatever is unknown is zero.
type Frame struct {
	Function  string // demangled
	Symbol    string // as the linker knows the function
	File      string
	Line      int
	StartLine int // where the function is declared
}

// Roots says where the observed system is. The zero value means this one.
type Roots struct {
	// Proc and Sys are where procfs and sysfs are, by default /proc and /sys.
	Proc, Sys string
	// Files is put before the paths of mappings and before /usr/lib/debug. It
	// is the host's root as a container sees it, or a copy of another machine's files.
	Files string
}

// Options says where to look for symbols and how much to read. The zero value
// suits a program that runs on the machine it observes.
type Options struct {
	Roots Roots
	// DebugDirs are searched by build id before /usr/lib/debug. Each holds a
	// .build-id tree, as that folder and perf's ~/.debug do.
	DebugDirs []string
	// NoLines leaves DWARF unread, which saves most of the time and memory.
	// Go code still has its lines and inlined frames.
	NoLines bool
	// MaxBytes bounds the memory that a File, or all the files of a Resolver,
	// keep. Zero means 512 MiB. A file whose DWARF does not fit gives names only.
	MaxBytes int64
	// Warn, if set, is told when a file gives less than it might: its DWARF
	// is damaged, say. It must not call the File or Resolver that calls it.
	Warn func(error)
}

func (o Options) roots() host.Roots { return host.Roots{Proc: o.Roots.Proc, Sys: o.Roots.Sys} }

func (o Options) maxBytes() budget { return budget(cmp.Or(max(o.MaxBytes, 0), 512<<20)) }

func (o Options) warn(path string, err error) {
	if err != nil && o.Warn != nil {
		o.Warn(fmt.Errorf("%q: %w", path, err))
	}
}

// A budget is the number of bytes that may still be allocated.
type budget int64

// take claims n items of a size, or fails and claims nothing.
func (b *budget) take(n, size uint64) error {
	if *b < 0 || n > uint64(*b)/size {
		return errTooLarge
	}
	*b -= budget(n * size)
	return nil
}

const (
	maxName        = 1 << 16 // longer names and paths are cut
	maxMangled     = 1 << 13 // longer names are not demangled
	maxInlineDepth = 1 << 10
)

// Demangle returns a C++ or Rust symbol as its source spells it, without
// parameters. It returns any other name as it is.
func Demangle(name string) (readable string) {
	if len(name) > maxMangled || !strings.HasPrefix(name, "_Z") && !strings.HasPrefix(name, "_R") {
		return name
	}
	defer func() {
		if recover() != nil { // the demangler does not expect hostile names
			readable = name
		}
	}()
	mangled, _, _ := strings.Cut(name, "@")
	readable, err := demangle.ToString(mangled, demangle.NoParams, demangle.MaxLength(14))
	if err != nil || readable == "" {
		return name
	}
	return readable + name[len(mangled):]
}
