package symbol

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"slices"
)

// An elfSyms is an ELF symbol table as the file has it.
type elfSyms struct {
	e                        *elfFile
	entries, names, versions []byte
}

type elfSym struct {
	name, addr, size uint64
	info             uint8
	section          uint64
}

// symbols reads a symbol table, which is empty if the file has none of that kind.
func (e *elfFile) symbols(kind elf.SectionType, mem *budget) (t elfSyms, err error) {
	t.e = e
	s := e.sectionOfKind(kind)
	if s == nil {
		return t, nil
	}
	if t.entries, err = e.data(s, mem); err != nil {
		return t, err
	}
	if t.names, err = e.data(e.sectionAt(s.link), mem); err != nil {
		return t, err
	}
	if kind == elf.SHT_DYNSYM {
		t.versions, err = e.data(e.sectionOfKind(elf.SHT_GNU_VERSYM), mem)
	}
	return t, err
}

func (t elfSyms) entrySize() uint64 { return 8 + 2*t.e.word }

func (t elfSyms) len() uint64 { return uint64(len(t.entries)) / t.entrySize() }

func (t elfSyms) get(i uint64) elfSym {
	c := at(t.entries, i*t.entrySize(), t.e.big)
	s := elfSym{name: c.uint(4)}
	if t.e.word == 4 {
		s.addr, s.size = c.uint(4), c.uint(4)
	}
	s.info = uint8(c.uint(1))
	c.bytes(1) // visibility
	s.section = c.uint(2)
	if t.e.word == 8 {
		s.addr, s.size = c.uint(8), c.uint(8)
	}
	return s
}

func (t elfSyms) scope(i uint64, s elfSym, name []byte) scope {
	const hiddenVersion = 0x8000
	version := at(t.versions, 2*i, t.e.big)
	switch {
	case version.uint(2)&hiddenVersion != 0, bytes.Count(name, []byte("@")) == 1:
		return scopeOldVersion
	case elf.ST_BIND(s.info) == elf.STB_LOCAL:
		return scopeLocal
	case elf.ST_BIND(s.info) == elf.STB_WEAK:
		return scopeWeak
	}
	return scopeGlobal
}

// addELF adds the functions and variables that a table defines.
func (t *symtab) addELF(from elfSyms, mem *budget) error {
	if err := mem.take(from.len(), symCost); err != nil {
		return err
	}
	base, err := t.addNames(from.names)
	if err != nil {
		return err
	}
	t.syms = slices.Grow(t.syms, int(from.len()))
	var source uint32
	// Names may share their bytes, so without a limit a small file could take any time.
	text := budget(16*uint64(len(from.names)) + 256*from.len())
	for i := range from.len() {
		in := from.get(i)
		name, kind, sec := stringAt(from.names, in.name), elf.ST_TYPE(in.info), from.e.sectionAt(in.section)
		if text.take(uint64(len(name)), 1) != nil {
			return errDamaged
		}
		if kind == elf.STT_FILE {
			source = 0
			if len(name) > 0 {
				source = base + uint32(in.name)
			}
		}
		if sec == nil || len(name) == 0 || kind == elf.STT_SECTION || kind == elf.STT_NOTYPE && isMarker(name) {
			continue
		}
		if from.e.machine == elf.EM_ARM && kind == elf.STT_FUNC {
			in.addr &^= 1 // the mark of Thumb code
		}
		s := sym{
			addr: in.addr, size: in.size, end: in.addr + in.size, name: base + uint32(in.name),
			scope: from.scope(i, in, name), underscores: underscores(name),
		}
		if s.scope == scopeLocal {
			s.source = source
		}
		switch {
		case kind == elf.STT_TLS:
			s.threadLocal, s.end = true, s.addr
		case in.size == 0 && sec.flags&elf.SHF_EXECINSTR != 0:
			s.end = sec.addr + sec.size
		}
		t.syms = append(t.syms, s)
	}
	return nil
}

// isMarker reports whether a name is an assembler's note, such as Arm's $x for "code follows".
func isMarker(name []byte) bool { return name[0] == '$' || bytes.HasPrefix(name, []byte(".L")) }

// addPLT names the stubs through which a file calls other libraries. No table
// lists them, but each loads an address from a slot that a relocation names.
func (t *symtab) addPLT(dynamic elfSyms, mem *budget) error {
	e, scratch := dynamic.e, *mem
	slotOf := pltDecoders[e.machine]
	if slotOf == nil {
		return nil
	}
	stubs := map[uint64]sym{}
	for _, name := range []string{".plt", ".plt.got", ".plt.sec"} {
		s := e.section(name)
		code, err := e.data(s, &scratch)
		if err != nil {
			return err
		}
		if err := scratch.take(uint64(len(code))/8, symCost); err != nil {
			return err
		}
		for off, size := 0, stubSize(s); off+size <= len(code); off += size {
			addr := s.addr + uint64(off)
			if slot, ok := slotOf(code[off:off+size], addr); ok {
				stubs[slot] = sym{addr: addr, size: uint64(size), end: addr + uint64(size)}
			}
		}
	}
	if len(stubs) == 0 {
		return nil
	}
	var full error
	err := e.relocations(scratch, func(r relocation) {
		if stub, ok := stubs[r.addr]; ok && r.symbol != 0 && full == nil {
			name := stringAt(dynamic.names, dynamic.get(r.symbol).name)
			full = t.add(slices.Concat(name, []byte("@plt")), stub, mem)
		}
	})
	if err != nil {
		return err
	}
	return full
}

func stubSize(s *section) int {
	if s != nil && s.entSize == 8 {
		return 8
	}
	return 16
}

// pltDecoders return the slot that the stub at an address jumps through.
var pltDecoders = map[elf.Machine]func(stub []byte, addr uint64) (slot uint64, ok bool){
	elf.EM_X86_64: func(stub []byte, addr uint64) (uint64, bool) {
		jump := bytes.TrimPrefix(bytes.TrimPrefix(stub, []byte("\xf3\x0f\x1e\xfa")), []byte("\xf2")) // endbr64; bnd
		if len(jump) < 6 || string(jump[:2]) != "\xff\x25" {                                         // jmp *disp32(%rip)
			return 0, false
		}
		next := addr + uint64(len(stub)-len(jump)) + 6
		return next + uint64(int32(binary.LittleEndian.Uint32(jump[2:]))), true
	},
	elf.EM_AARCH64: func(stub []byte, addr uint64) (uint64, bool) {
		adrp, ldr := binary.LittleEndian.Uint32(stub), binary.LittleEndian.Uint32(stub[4:])
		if adrp&0x9f00001f != 0x90000010 || ldr&0xffc003ff != 0xf9400211 { // adrp x16, page; ldr x17, [x16, offset]
			return 0, false
		}
		pages := int32(adrp>>5&0x7ffff<<13|adrp>>29&3<<11) >> 11
		return addr&^0xfff + uint64(pages)<<12 + uint64(ldr>>10&0xfff)*8, true
	},
}
