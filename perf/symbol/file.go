package symbol

import (
	"debug/elf"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
)

// A File holds the symbols of one ELF executable or shared library. Its
// addresses are those that the linker chose, which a position-independent file
// does not keep at run time; see [Resolver] for those.
//
// A File is safe for concurrent use.
type File struct {
	buildID string
	loads   []segment
	hasCode bool // false for a debug file, whose segments have lost their offsets
	syms    symtab
	goTable *goTable
	debug   *debugInfo
	size    budget // the memory that it may hold
}

// Open reads an ELF file, and its separate debug file if it is stripped and has one.
func Open(path string, opts Options) (*File, error) {
	b, err := openBinary(place{path: path})
	if err != nil {
		return nil, err
	}
	defer b.close()
	if abs, err := filepath.Abs(path); err == nil {
		path = abs
	}
	l := loader{Options: opts, path: path, mem: opts.maxBytes()}
	return l.load(b.elfFile, opts.debugPlaces(place{path: "/"}, path))
}

// A loader builds a File.
type loader struct {
	Options
	path string
	mem  budget
	// lineRoom, if set, is asked how much memory DWARF may take beside what is loaded so far.
	lineRoom func(loaded budget) budget
}

func (l *loader) load(e *elfFile, search debugSearch) (*File, error) {
	if e.kind != elf.ET_EXEC && e.kind != elf.ET_DYN {
		return nil, fmt.Errorf("%q is neither an executable nor a shared library, but %v", l.path, e.kind)
	}
	limit := l.mem
	f := &File{buildID: e.buildID, loads: e.loads}
	f.hasCode = slices.ContainsFunc(e.loads, func(s segment) bool { return s.exec && s.fileSize > 0 }) &&
		!slices.ContainsFunc(e.sections, func(s section) bool { return s.kind == elf.SHT_NOBITS && s.flags&elf.SHF_EXECINSTR != 0 })

	debug := e
	if e.section(".debug_info") == nil && (!l.NoLines || e.sectionOfKind(elf.SHT_SYMTAB) == nil) {
		if b := search.debugFile(e); b != nil {
			defer b.close()
			debug = b.elfFile
		}
	}
	if err := l.loadSymbols(&f.syms, e, debug); err != nil {
		return nil, fmt.Errorf("symbols of %q: %w", l.path, err)
	}
	var err error
	if f.goTable, err = loadGoTable(e, &l.mem); err != nil {
		l.warn(l.path, fmt.Errorf("Go tables: %w", err)) //nolint:staticcheck // Go is a name
	}
	f.size = limit - l.mem
	if !l.NoLines && debug.section(".debug_info") != nil && !f.onlyGo(e) {
		l.loadLines(f, debug, search)
	}
	return f, nil
}

func (l *loader) loadSymbols(t *symtab, e, debug *elfFile) error {
	if e.sectionOfKind(elf.SHT_SYMTAB) != nil && debug.sectionOfKind(elf.SHT_SYMTAB) == nil {
		debug = e
	}
	full, err := debug.symbols(elf.SHT_SYMTAB, &l.mem)
	if err != nil {
		return err
	}
	dynamic, err := e.symbols(elf.SHT_DYNSYM, &l.mem)
	if err != nil {
		return err
	}
	if err := errors.Join(t.addELF(full, &l.mem), t.addELF(dynamic, &l.mem)); err != nil {
		return err
	}
	if err := t.addPLT(dynamic, &l.mem); err != nil {
		l.warn(l.path, fmt.Errorf("PLT: %w", err))
	}
	t.rank()
	t.index()
	return nil
}

func (l *loader) loadLines(f *File, debug *elfFile, search debugSearch) {
	opts, path := l.Options, l.path
	var shared *elfFile
	if b, err := search.sharedFile(debug); b != nil {
		defer b.close()
		shared = b.elfFile
	} else {
		opts.warn(path, err)
	}
	if l.lineRoom != nil {
		l.mem = min(l.mem, l.lineRoom(f.size))
	}
	before := l.mem
	var err error
	if f.debug, err = loadDebugInfo(debug, shared, &l.mem, func(err error) { opts.warn(path, err) }); err != nil {
		opts.warn(path, fmt.Errorf("no lines or inlined frames: DWARF: %w", err))
	}
	f.size += before - l.mem
}

// onlyGo reports whether Go's own tables, which are far smaller than DWARF, cover all the code.
func (f *File) onlyGo(e *elfFile) bool {
	const padding = 64
	text := e.section(".text")
	if text == nil {
		return false
	}
	_, first := f.goTable.find(text.addr + padding)
	_, last := f.goTable.find(text.addr + text.size - padding)
	return first && last && f.goTable.funcData != nil && e.section(".init") == nil
}

// BuildID returns the file's GNU build id in lower-case hex, or "" if it has none.
func (f *File) BuildID() string { return f.buildID }

// Lookup finds a function or a variable by the name that the symbol table has
// or, failing that, by the name that the source has, such as "ns::counter".
// A global symbol wins over local ones, and "file.c:name" picks among those.
// For an indirect function, such as glibc's memcpy, the result is the code that
// chooses an implementation. A stripped Go binary knows only its functions.
//
// The error is [ErrNotFound] or [ErrAmbiguous], or says that the variable is thread-local.
func (f *File) Lookup(name string) (Symbol, error) {
	s, err := f.syms.lookup(name)
	if errors.Is(err, ErrNotFound) {
		if s, ok := f.goTable.lookup(name); ok {
			return s, nil
		}
	}
	return s, err
}

// SymbolAt returns the function or variable that covers an address.
func (f *File) SymbolAt(addr uint64) (Symbol, bool) {
	s, ok := f.syms.at(addr)
	if fn, isGo := f.goTable.find(addr); isGo && (!ok || s.Size == 0) {
		return fn.symbol(), true
	}
	return s, ok
}

// AppendFrames appends the frames at an address: first the innermost inlined
// call, and last the function that holds the code. It appends nothing if the
// address is unknown. Subtract 1 from a return address to get the call's line.
func (f *File) AppendFrames(dst []Frame, addr uint64) []Frame {
	if fn, ok := f.goTable.find(addr); ok {
		return fn.appendFrames(dst, addr)
	}
	n := len(dst)
	dst = f.debug.appendFrames(dst, addr)
	if s, ok := f.syms.at(addr); ok {
		if len(dst) == n {
			dst = append(dst, Frame{})
		}
		// DWARF may know a function by an internal alias, such as __GI___libc_malloc.
		if outer := &dst[len(dst)-1]; s.Size > 0 || outer.Symbol == "" {
			outer.Symbol = s.Name
		}
	}
	dst = dst[:n+len(slices.DeleteFunc(dst[n:], func(f Frame) bool { return f.Symbol == "" }))]
	for i := n; i < len(dst); i++ {
		dst[i].Function = Demangle(dst[i].Symbol)
	}
	return dst
}

// Offset returns where in the file the byte at an address is, as a uprobe needs it.
func (f *File) Offset(addr uint64) (off uint64, ok bool) { return offsetOf(f.loads, addr) }

// Addr returns the address of the byte at an offset in the file.
func (f *File) Addr(off uint64) (addr uint64, ok bool) {
	for _, s := range f.loads {
		if off-s.off < s.fileSize {
			return off - s.off + s.addr, true
		}
	}
	return 0, false
}

// bias returns how far the loader moved the file, given one of its mappings
// and an address that is in that mapping or in the same image.
func (f *File) bias(m Mapping, addr uint64) (uint64, bool) {
	length := m.End - m.Start
	if linked, ok := f.Addr(addr - m.Start + m.Offset); ok && f.hasCode && addr-m.Start < length {
		return addr - linked, true
	}
	for _, s := range f.loads {
		switch {
		case !s.exec:
		case f.hasCode && s.off < m.Offset+length && m.Offset < s.off+s.fileSize:
			return m.Start - m.Offset + s.off - s.addr, true
		case !f.hasCode:
			// Only a mapping of the whole segment can be placed without offsets.
			for _, page := range []uint64{4 << 10, 16 << 10, 64 << 10} {
				if first := s.addr &^ (page - 1); (s.addr+s.memSize+page-1)&^(page-1)-first == length {
					return m.Start - first, true
				}
			}
		}
	}
	return 0, false
}
