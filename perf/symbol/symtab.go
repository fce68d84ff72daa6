package symbol

import (
	"bytes"
	"cmp"
	"fmt"
	"math"
	"path"
	"slices"
	"strings"
)

// A symtab holds the symbols of an ELF file, the kernel or a JIT compiler.
type symtab struct {
	names  []byte // NUL-terminated
	syms   []sym
	byAddr index
}

type sym struct {
	addr, size   uint64
	end          uint64 // how far it names addresses, which is a guess if size is 0
	name, source uint32 // in names; source is the file that a local symbol came from, or 0
	scope        scope
	underscores  uint8 // how many its name starts with
	threadLocal  bool
}

const symCost = 40 + spanCost

// A scope says how widely a symbol is known. Lookup prefers the widest.
type scope uint8

const (
	scopeStub scope = iota // not the file's own: a PLT entry, or in kallsyms a module's symbol
	scopeLocal
	scopeOldVersion
	scopeWeak
	scopeGlobal
)

// addNames appends to the string table and returns the offset of the addition.
func (t *symtab) addNames(names []byte) (uint32, error) {
	if uint64(len(t.names))+uint64(len(names)) >= math.MaxUint32 {
		return 0, errTooLarge
	}
	t.names = append(t.names, 0)
	off := len(t.names)
	t.names = append(t.names, names...)
	return uint32(off), nil
}

// add appends a symbol whose name is not yet in the string table.
func (t *symtab) add(name []byte, s sym, mem *budget) (err error) {
	if err := mem.take(uint64(len(name))+1+symCost, 1); err != nil {
		return err
	}
	s.underscores = underscores(name)
	s.name, err = t.addNames(name)
	t.syms = append(t.syms, s)
	return err
}

func underscores(name []byte) uint8 {
	name = name[:min(len(name), math.MaxUint8)]
	return uint8(len(name) - len(bytes.TrimLeft(name, "_")))
}

// name returns a symbol's name without its version.
func (t *symtab) name(s *sym) []byte {
	name := stringAt(t.names, uint64(s.name))
	if s.scope == scopeOldVersion || s.scope > scopeLocal && bytes.Contains(name, []byte("@@")) {
		name, _, _ = bytes.Cut(name, []byte("@"))
	}
	return name
}

// rank readies a table whose symbols come in no order. A symbol without a size
// ends where the next begins, and the best name for an address comes last.
func (t *symtab) rank() {
	slices.SortFunc(t.syms, func(a, b sym) int { return cmp.Compare(a.addr, b.addr) })
	next := uint64(math.MaxUint64)
	for i := len(t.syms) - 1; i >= 0; i-- {
		s := &t.syms[i]
		if i+1 < len(t.syms) && t.syms[i+1].addr > s.addr {
			next = t.syms[i+1].addr
		}
		if s.size == 0 {
			s.end = min(s.end, next)
		}
	}
	slices.SortFunc(t.syms, func(a, b sym) int {
		return cmp.Or(
			cmp.Compare(b.size-1, a.size-1), // the tightest fit, where no size is the loosest
			cmp.Compare(min(a.scope, scopeWeak), min(b.scope, scopeWeak)),
			cmp.Compare(b.underscores, a.underscores), // write, not __write
			cmp.Compare(a.scope, b.scope),
			cmp.Compare(b.name, a.name),
		)
	})
}

// index makes the table ready for use. Where symbols overlap, the last wins.
func (t *symtab) index() {
	spans := make([]span, 0, len(t.syms))
	for i, s := range t.syms {
		spans = append(spans, span{s.addr, s.end, i})
	}
	t.byAddr = newIndex(spans)
}

func (t *symtab) symbol(s *sym) Symbol {
	return Symbol{Name: string(t.name(s)), Addr: s.addr, Size: s.size}
}

func (t *symtab) at(addr uint64) (Symbol, bool) {
	i, ok := t.byAddr.find(addr)
	if !ok {
		return Symbol{}, false
	}
	return t.symbol(&t.syms[i]), true
}

// lookup implements [File.Lookup].
func (t *symtab) lookup(query string) (Symbol, error) {
	source, name := splitQuery(query)
	found := t.widest(source, func(raw []byte) bool { return string(raw) == name })
	if len(found) == 0 {
		found = t.widest(source, spelledAs(name))
	}
	switch {
	case len(found) == 0:
		return Symbol{}, fmt.Errorf("%w %q", ErrNotFound, query)
	case len(found) > 1:
		return Symbol{}, fmt.Errorf("%w %q: say %s", ErrAmbiguous, query, t.choices(found))
	case found[0].threadLocal:
		return Symbol{}, fmt.Errorf("%q is thread-local, so it has no single address", query)
	}
	return t.symbol(found[0]), nil
}

// splitQuery splits "file.c:name". C++ and Go have colons of their own, as in
// "a::b" and "type:.eq.T", but none that follows a file's extension.
func splitQuery(query string) (source, name string) {
	source, name, ok := strings.Cut(query, ":")
	if !ok || strings.HasPrefix(name, ":") || path.Ext(source) == "" || strings.Contains(source, "[") {
		return "", query
	}
	return path.Base(source), name
}

// spelledAs matches the symbols that the source calls name: mangled ones, and
// the static variables of a C function, such as name.0 or function.name.
func spelledAs(name string) func([]byte) bool {
	// Demangling is slow, and a mangled name contains its last identifier.
	last := name[strings.LastIndexByte(name, ':')+1:]
	if strings.ContainsAny(name, "<~") || strings.HasPrefix(last, "operator") {
		last = ""
	}
	return func(raw []byte) bool {
		if !bytes.Contains(raw, []byte(last)) {
			return false
		}
		before, after, dotted := strings.Cut(string(raw), ".")
		if !dotted {
			return Demangle(before) == name
		}
		return before == name && strings.Trim(after, "0123456789") == "" || after == name
	}
}

// widest returns the matching symbols of the widest scope, one for each address.
func (t *symtab) widest(source string, match func(name []byte) bool) (found []*sym) {
	for i := range t.syms {
		s := &t.syms[i]
		if !match(t.name(s)) || source != "" && t.source(s) != source {
			continue
		}
		if len(found) == 0 || s.scope == found[0].scope {
			found = append(found, s)
		} else if s.scope > found[0].scope {
			found = append(found[:0], s)
		}
	}
	slices.SortFunc(found, func(a, b *sym) int { return cmp.Compare(a.addr, b.addr) })
	return slices.CompactFunc(found, func(a, b *sym) bool { return a.addr == b.addr })
}

func (t *symtab) source(s *sym) string {
	if name := stringAt(t.names, uint64(s.source)); len(name) > 0 {
		return path.Base(string(name))
	}
	return ""
}

// choices lists the queries that tell symbols apart.
func (t *symtab) choices(syms []*sym) string {
	const most = 8
	var list []string
	for _, s := range syms[:min(len(syms), most)] {
		query := strings.TrimPrefix(t.source(s)+":"+string(t.name(s)), ":")
		list = append(list, fmt.Sprintf("%q (%#x)", query, s.addr))
	}
	if len(syms) > most {
		list = append(list, fmt.Sprintf("one of %d more", len(syms)-most))
	}
	return strings.Join(list, " or ")
}
