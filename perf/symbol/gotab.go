package symbol

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"sort"
)

// A goTable holds what the Go runtime keeps for its own tracebacks, which
// stripping leaves in place. debug/gosym reads the same but knows no inlining.
type goTable struct {
	goLayout
	big     bool
	quantum uint64 // the unit of instruction sizes
	text    uint64 // the address that function entries count from
	count   uint64 // of functions

	names, units, files, programs, funcs, funcData []byte
}

// A goLayout gives the offsets that differ between releases.
type goLayout struct {
	funcSize, startLine                           uint64 // of runtime._func
	callSize, callName, callParent, callStartLine uint64 // of runtime.inlinedCall
}

// goLayouts is keyed by the magic number in runtime.pcHeader.
var goLayouts = map[uint64]goLayout{
	0xfffffff0: {funcSize: 40, callSize: 20, callName: 12, callParent: 16},                                 // since Go 1.18
	0xfffffff1: {funcSize: 44, startLine: 36, callSize: 16, callName: 4, callParent: 8, callStartLine: 12}, // since Go 1.20
}

// Offsets in runtime._func, and indexes of the tables that follow it.
const (
	funcName, funcFiles, funcLines, funcPCData, funcUnit = 4, 20, 24, 28, 32

	pcDataInlineIndex, funcDataInlineTree = 2, 3
)

// Words of runtime.moduledata. Five slices follow the pointer to the header.
const (
	moduleFuncCount = 17
	moduleText      = 22
	// The word that locates inlining data moves between releases, within these bounds.
	moduleFuncDataFirst, moduleWords = 36, 48
)

// loadGoTable returns nil if the file holds no Go code.
func loadGoTable(e *elfFile, mem *budget) (*goTable, error) {
	s := e.section(".go.module")
	if s == nil {
		s = e.section(".noptrdata")
	}
	if s == nil {
		return nil, nil
	}
	data, err := relocated(e, s, *mem)
	if err != nil {
		return nil, err
	}
	t := &goTable{big: e.big}
	module, ok := t.findModule(e, data)
	if !ok {
		return nil, errors.New("no function table of Go 1.18 or later")
	}
	for i, table := range []*[]byte{&t.names, &t.units, &t.files, &t.programs, &t.funcs} {
		addr, size := module[1+3*i], module[2+3*i]
		if table == &t.units {
			size = module[4+3*i] - addr // linkers disagree on the unit of its length
		}
		if *table, err = e.readAddr(addr, size, mem); err != nil {
			return nil, err
		}
	}
	t.text, t.count = module[moduleText], module[moduleFuncCount]-1
	if t.count >= uint64(len(t.funcs))/8 {
		return nil, errDamaged
	}
	for _, addr := range module[moduleFuncDataFirst:] {
		if s := e.sectionWhere(func(s *section) bool { return s.holds(addr) }); s != nil && t.isFuncData(e, addr) {
			if t.funcData, err = e.readAddr(addr, s.addr+s.size-addr, mem); err != nil {
				return t, fmt.Errorf("inlined calls: %w", err)
			}
			break
		}
	}
	return t, nil
}

// relocated returns a section with the pointers that some linkers leave to the loader.
func relocated(e *elfFile, s *section, mem budget) ([]byte, error) {
	data, err := e.data(s, &mem)
	if err != nil || e.word != 8 {
		return data, err
	}
	var order binary.ByteOrder = binary.LittleEndian
	if e.big {
		order = binary.BigEndian
	}
	return data, e.relocations(mem, func(r relocation) {
		if off := r.addr - s.addr; r.symbol == 0 && off < uint64(max(len(data)-7, 0)) {
			order.PutUint64(data[off:], r.addend)
		}
	})
}

// findModule returns the words of runtime.moduledata, which starts with
// pointers to a header and to the names just after it.
func (t *goTable) findModule(e *elfFile, data []byte) (module [moduleWords]uint64, ok bool) {
	mem := budget(1 << 20) // for the headers of false leads
	for c := at(data, 0, e.big); c.more(); c.bytes(e.word) {
		words := c
		header, names, length, capacity := words.uint(e.word), words.uint(e.word), words.uint(e.word), words.uint(e.word)
		if names-header > 128 || length == 0 || length != capacity {
			continue
		}
		b, _ := e.readAddr(header, 8, &mem)
		h := at(b, 0, e.big)
		if t.goLayout, ok = goLayouts[h.uint(4)]; ok {
			h.bytes(2)
			t.quantum = h.uint(1)
			for i := range module {
				module[i] = c.uint(e.word)
			}
			break
		}
	}
	return module, ok
}

// isFuncData reports whether the first few inlining trees make sense when they count from addr.
func (t *goTable) isFuncData(e *elfFile, addr uint64) bool {
	const sample = 32
	seen := 0
	for i := uint64(0); i < t.count && seen < sample; i++ {
		f := t.function(i)
		tree, ok := f.inlineTree()
		if !ok {
			continue
		}
		mem := budget(t.callSize)
		call, err := e.readAddr(addr+tree, t.callSize, &mem)
		name := t.u32(call, t.callName)
		if err != nil || name == 0 || name >= uint64(len(t.names)) || t.names[name-1] != 0 || t.u32(call, t.callParent) >= f.size {
			return false
		}
		seen++
	}
	return seen > 0
}

func (t *goTable) u32(b []byte, off uint64) uint64 {
	c := at(b, off, t.big)
	return c.uint(4)
}

// optional reads a field that the layout may lack.
func (t *goTable) optional(b []byte, off uint64) int {
	if off == 0 {
		return 0
	}
	return int(int32(t.u32(b, off)))
}

func (t *goTable) entry(i uint64) uint64 { return t.text + t.u32(t.funcs, 8*i) }

// A goFunc is one runtime._func.
type goFunc struct {
	*goTable
	addr, size uint64
	record     []byte
}

func (t *goTable) function(i uint64) goFunc {
	return goFunc{t, t.entry(i), t.entry(i+1) - t.entry(i), at(t.funcs, t.u32(t.funcs, 8*i+4), t.big).b}
}

func (t *goTable) find(addr uint64) (goFunc, bool) {
	if t == nil || addr < t.entry(0) || addr >= t.entry(t.count) {
		return goFunc{}, false
	}
	return t.function(uint64(sort.Search(int(t.count), func(i int) bool { return t.entry(uint64(i)+1) > addr }))), true
}

func (t *goTable) lookup(name string) (Symbol, bool) {
	whole := append([]byte(name), 0)
	for i := uint64(0); t != nil && i < t.count; i++ {
		// An ABI wrapper has the name of the function it wraps, and comes later.
		if f := t.function(i); bytes.HasPrefix(at(t.names, f.field(funcName), t.big).b, whole) {
			return f.symbol(), true
		}
	}
	return Symbol{}, false
}

func (f goFunc) field(off uint64) uint64 { return f.u32(f.record, off) }

func (f goFunc) name() []byte { return stringAt(f.names, f.field(funcName)) }

func (f goFunc) symbol() Symbol { return Symbol{Name: string(f.name()), Addr: f.addr, Size: f.size} }

// inlineTree returns the offset in funcData of the function's inlined calls.
func (f goFunc) inlineTree() (uint64, bool) {
	if uint64(len(f.record)) < f.funcSize || f.record[f.funcSize-1] <= funcDataInlineTree || f.field(funcPCData) <= pcDataInlineIndex {
		return 0, false
	}
	off := f.field(f.funcSize + 4*(f.field(funcPCData)+funcDataInlineTree))
	return off, int32(off) != -1
}

// value runs the program that a field points to, which maps offsets in the
// function to values. It returns -1 where there is none.
func (f goFunc) value(field, pc uint64) int32 {
	if f.field(field) == 0 {
		return -1
	}
	value, end := int32(-1), uint64(0)
	for c := at(f.programs, f.field(field), f.big); c.more(); {
		delta := uint32(c.uleb())
		if delta == 0 && end > 0 {
			break
		}
		value += int32(delta>>1) ^ -int32(delta&1)
		if end += c.uleb() * f.quantum; pc < end {
			return value
		}
	}
	return -1
}

func (f goFunc) frame(name []byte, startLine int, pc uint64) Frame {
	frame := Frame{Function: string(name), StartLine: startLine, Line: int(max(f.value(funcLines, pc), 0))}
	frame.Symbol = frame.Function
	if file := f.value(funcFiles, pc); file >= 0 {
		frame.File = string(stringAt(f.files, f.u32(f.units, 4*(f.field(funcUnit)+uint64(file)))))
	}
	return frame
}

func (f goFunc) appendFrames(dst []Frame, addr uint64) []Frame {
	pc := addr - f.addr
	if tree, ok := f.inlineTree(); ok && f.funcData != nil {
		// A call's entry comes after its caller's, so the indexes fall.
		for last, depth := int32(-1), 0; depth < maxInlineDepth; depth++ {
			i := f.value(f.funcSize+4*pcDataInlineIndex, pc)
			if i < 0 || depth > 0 && i >= last {
				break
			}
			call := at(f.funcData, tree+uint64(i)*f.callSize, f.big).b
			dst = append(dst, f.frame(stringAt(f.names, f.u32(call, f.callName)), f.optional(call, f.callStartLine), pc))
			pc, last = f.u32(call, f.callParent), i
		}
	}
	return append(dst, f.frame(f.name(), f.optional(f.record, f.startLine), pc))
}
