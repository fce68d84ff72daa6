package symbol

import (
	"compress/zlib"
	"debug/elf"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"math"

	"github.com/klauspost/compress/zstd"
)

// An elfFile is the headers of an ELF file, and the means to read the rest.
type elfFile struct {
	r        io.ReaderAt
	size     uint64
	big      bool
	word     uint64 // 4 or 8 bytes
	kind     elf.Type
	machine  elf.Machine
	loads    []segment
	sections []section
	names    []byte
	buildID  string
}

type segment struct {
	off, addr, fileSize, memSize uint64
	exec                         bool
}

type section struct {
	name                     uint64
	kind                     elf.SectionType
	flags                    elf.SectionFlag
	addr, off, size, entSize uint64
	link                     uint64
}

func (s *section) holds(addr uint64) bool {
	return s.flags&elf.SHF_ALLOC != 0 && s.flags&elf.SHF_TLS == 0 && addr-s.addr < s.size
}

const (
	maxHeaderBytes = 8 << 20 // of program and section headers, section names and notes
	maxSections    = 1 << 14
	maxSegments    = 1 << 10
)

var errNotELF = errors.New("not an ELF file")

func parseELF(r io.ReaderAt, size int64) (*elfFile, error) {
	e := &elfFile{r: r, size: uint64(size)}
	mem := budget(maxHeaderBytes)
	head, err := e.read(0, min(e.size, 64), &mem)
	if err != nil {
		return nil, err
	}
	if len(head) < elf.EI_NIDENT || string(head[:len(elf.ELFMAG)]) != elf.ELFMAG {
		return nil, errNotELF
	}
	e.big = elf.Data(head[elf.EI_DATA]) == elf.ELFDATA2MSB
	e.word = 4
	if elf.Class(head[elf.EI_CLASS]) == elf.ELFCLASS64 {
		e.word = 8
	}
	c := at(head, elf.EI_NIDENT, e.big)
	e.kind, e.machine = elf.Type(c.uint(2)), elf.Machine(c.uint(2))
	c.bytes(4 + e.word) // version, entry
	phOff, shOff := c.uint(e.word), c.uint(e.word)
	c.bytes(4 + 2) // flags, header size
	phSize, phNum, shSize, shNum, shNames := c.uint(2), c.uint(2), c.uint(2), c.uint(2), c.uint(2)
	switch {
	case c.bad:
		return nil, fmt.Errorf("ELF header: %w", errDamaged)
	case shNum > maxSections || phNum > maxSegments:
		return nil, fmt.Errorf("%d sections and %d segments, and the limits are %d and %d", shNum, phNum, maxSections, maxSegments)
	}
	if err := e.parseSegments(phOff, phSize, phNum, &mem); err != nil {
		return nil, fmt.Errorf("program headers: %w", err)
	}
	if err := e.parseSections(shOff, shSize, shNum, shNames, &mem); err != nil {
		return nil, fmt.Errorf("section headers: %w", err)
	}
	return e, nil
}

func (e *elfFile) parseSegments(off, size, num uint64, mem *budget) error {
	b, err := e.read(off, size*num, mem)
	if err != nil {
		return err
	}
	for i := range num {
		c := at(b[:(i+1)*size], i*size, e.big)
		kind, flags := elf.ProgType(c.uint(4)), c.uint(e.word-4) // ELF64 has the flags here, ELF32 last
		s := segment{off: c.uint(e.word), addr: c.uint(e.word)}
		c.bytes(e.word) // physical address
		s.fileSize, s.memSize = c.uint(e.word), c.uint(e.word)
		s.exec = elf.ProgFlag(flags|c.uint(8-e.word))&elf.PF_X != 0
		switch {
		case c.bad:
			return errDamaged
		case kind == elf.PT_LOAD:
			e.loads = append(e.loads, s)
		case kind == elf.PT_NOTE:
			e.findBuildID(s.off, s.fileSize, mem)
		}
	}
	return nil
}

func (e *elfFile) parseSections(off, size, num, names uint64, mem *budget) error {
	b, err := e.read(off, size*num, mem)
	if err != nil {
		return err
	}
	for i := range num {
		c := at(b[:(i+1)*size], i*size, e.big)
		s := section{
			name: c.uint(4), kind: elf.SectionType(c.uint(4)), flags: elf.SectionFlag(c.uint(e.word)),
			addr: c.uint(e.word), off: c.uint(e.word), size: c.uint(e.word), link: c.uint(4),
		}
		c.bytes(4 + e.word) // info, alignment
		s.entSize = c.uint(e.word)
		if c.bad {
			return errDamaged
		}
		if s.kind == elf.SHT_NOTE {
			e.findBuildID(s.off, s.size, mem)
		}
		e.sections = append(e.sections, s)
	}
	e.names, err = e.data(e.sectionAt(names), mem)
	return err
}

func (e *elfFile) findBuildID(off, size uint64, mem *budget) {
	if e.buildID != "" || size > maxName {
		return
	}
	// The program headers of a debug file may point anywhere.
	if notes, err := e.read(off, size, mem); err == nil {
		e.buildID = noteBuildID(notes, e.big)
	}
}

// noteBuildID returns the GNU build id among ELF notes, in hex.
func noteBuildID(notes []byte, big bool) string {
	const ntGNUBuildID, maxID = 3, 64
	for c := at(notes, 0, big); c.more(); {
		nameSize, size, kind := c.uint(4), c.uint(4), c.uint(4)
		name := c.bytes(nameSize)
		c.bytes(-nameSize % 4)
		desc := c.bytes(size)
		if kind == ntGNUBuildID && string(name) == "GNU\x00" && size <= maxID {
			return hex.EncodeToString(desc)
		}
		c.bytes(-size % 4)
	}
	return ""
}

// sectionAt returns the section with an index, or nil.
func (e *elfFile) sectionAt(i uint64) *section {
	if i == 0 || i >= uint64(len(e.sections)) {
		return nil
	}
	return &e.sections[i]
}

func (e *elfFile) sectionWhere(match func(*section) bool) *section {
	for i := range e.sections {
		if s := &e.sections[i]; s.kind != elf.SHT_NOBITS && match(s) {
			return s
		}
	}
	return nil
}

// section returns the section with a name, or nil if it has no data in this file.
func (e *elfFile) section(name string) *section {
	return e.sectionWhere(func(s *section) bool { return string(stringAt(e.names, s.name)) == name })
}

func (e *elfFile) sectionOfKind(kind elf.SectionType) *section {
	return e.sectionWhere(func(s *section) bool { return s.kind == kind })
}

func (e *elfFile) read(off, n uint64, mem *budget) ([]byte, error) {
	if n > 0 && (off > e.size || n > e.size-off) {
		return nil, errDamaged
	}
	return readFull(io.NewSectionReader(e.r, int64(off), int64(n)), n, mem)
}

// readAddr returns the n bytes that are loaded at an address.
func (e *elfFile) readAddr(addr, n uint64, mem *budget) ([]byte, error) {
	off, ok := offsetOf(e.loads, addr)
	if !ok && n > 0 {
		return nil, errDamaged
	}
	return e.read(off, n, mem)
}

func offsetOf(loads []segment, addr uint64) (uint64, bool) {
	for _, s := range loads {
		if addr-s.addr < s.fileSize {
			return addr - s.addr + s.off, true
		}
	}
	return 0, false
}

// data returns the contents of a section, decompressed. A nil section is empty.
func (e *elfFile) data(s *section, mem *budget) ([]byte, error) {
	if s == nil {
		return nil, nil
	}
	if s.flags&elf.SHF_COMPRESSED == 0 {
		return e.read(s.off, s.size, mem)
	}
	headSize := 3 * e.word
	head, err := e.read(s.off, headSize, mem)
	if err != nil {
		return nil, err
	}
	c := at(head, 0, e.big)
	method := elf.CompressionType(c.uint(4))
	c.bytes(e.word - 4)
	size := c.uint(e.word)
	packed := io.NewSectionReader(e.r, int64(s.off+headSize), int64(min(s.size-headSize, e.size)))
	switch method {
	case elf.COMPRESS_ZLIB:
		z, err := zlib.NewReader(packed)
		if err != nil {
			return nil, err
		}
		return readFull(z, size, mem)
	case elf.COMPRESS_ZSTD:
		window := min(max(size, 8<<20), 128<<20)
		z, err := zstd.NewReader(packed, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxMemory(window))
		if err != nil {
			return nil, err
		}
		defer z.Close()
		return readFull(z, size, mem)
	}
	return nil, fmt.Errorf("unknown compression %v", method)
}

func readFull(r io.Reader, n uint64, mem *budget) ([]byte, error) {
	if n > math.MaxInt || mem.take(n, 1) != nil {
		return nil, errTooLarge
	}
	b := make([]byte, n)
	_, err := io.ReadFull(r, b)
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		err = errDamaged
	}
	return b, err
}

// A relocation is a value that the loader writes at an address.
type relocation struct {
	addr, symbol, addend uint64
}

// relocations calls yield for each dynamic relocation that has an addend.
// It borrows from mem only while it runs.
func (e *elfFile) relocations(mem budget, yield func(relocation)) error {
	symbolShift := 8
	if e.word == 8 {
		symbolShift = 32
	}
	for i, s := range e.sections {
		if s.kind != elf.SHT_RELA || s.flags&elf.SHF_ALLOC == 0 { //nolint:misspell // ELF spells it so
			continue
		}
		b, err := e.data(&e.sections[i], &mem)
		if err != nil {
			return err
		}
		for c := at(b, 0, e.big); c.more(); {
			addr, info, addend := c.uint(e.word), c.uint(e.word), c.uint(e.word)
			yield(relocation{addr, info >> symbolShift, addend})
		}
	}
	return nil
}
