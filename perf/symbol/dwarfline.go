package symbol

import (
	"path"
	"sort"
)

// A lineTable maps the addresses of one unit to source lines.
type lineTable struct {
	unit        *unit
	header      []byte
	dirs, files []sourcePath
	sequences   [][]row // each is a run of rising addresses
	byAddr      index   // of sequences, with the ids negated so that the first of two copies wins
}

type sourcePath struct {
	name value
	dir  uint64
}

type row struct {
	addr       uint64
	file, line uint32
}

const sourcePathCost, rowCost = 24, 16

// A lineProgram is the state machine that yields a lineTable's rows.
type lineProgram struct {
	code                        cursor
	addrStep, lineRange, opBase uint64
	lineBase                    int8
	operands                    []byte // how many each standard opcode has
}

func (t *lineTable) parse(u *unit, minAddr uint64, mem *budget) error {
	if u.root.lines.class == classNone {
		return nil
	}
	section := at(u.file.line, u.root.lines.n, u.file.big)
	c, enc, err := cutUnit(&section)
	if err != nil {
		return err
	}
	if enc.version >= 5 {
		c.bytes(2) // sizes of addresses and segments
	}
	h := c.cut(c.uint(enc.offsetSize))
	t.unit, t.header = u, h.b
	p := lineProgram{code: c, addrStep: h.uint(1)}
	if enc.version >= 4 {
		h.bytes(1) // operations per instruction
	}
	h.bytes(1) // whether rows are statements
	p.lineBase, p.lineRange, p.opBase = int8(h.uint(1)), h.uint(1), h.uint(1)
	p.operands = h.bytes(p.opBase - 1)

	if enc.version < 5 {
		err = t.parseOldPaths(&h, enc, mem)
	} else if t.dirs, err = parsePaths(&h, enc, mem); err == nil {
		t.files, err = parsePaths(&h, enc, mem)
	}
	if err != nil {
		return err
	}
	if h.bad || p.lineRange == 0 {
		return errDamaged
	}
	return p.run(t, minAddr, mem)
}

// parseOldPaths reads the lists of DWARF 4 and before, which count from 1.
func (t *lineTable) parseOldPaths(h *cursor, enc encoding, mem *budget) error {
	for _, list := range []*[]sourcePath{&t.dirs, &t.files} {
		*list = make([]sourcePath, 1)
		for h.more() && h.b[0] != 0 {
			p := sourcePath{name: enc.readValue(h, field{form: formString})}
			if list == &t.files {
				p.dir, _, _ = h.uleb(), h.uleb(), h.uleb()
			}
			if err := mem.take(1, sourcePathCost); err != nil {
				return err
			}
			*list = append(*list, p)
		}
		h.bytes(1)
	}
	return nil
}

// parsePaths reads one of the self-describing lists of DWARF 5.
func parsePaths(h *cursor, enc encoding, mem *budget) ([]sourcePath, error) {
	const contentPath, contentDir = 1, 2
	type column struct {
		content uint64
		form    form
	}
	columns := make([]column, h.uint(1))
	for i := range columns {
		columns[i] = column{h.uleb(), form(h.uleb())}
	}
	n := h.uleb()
	if n > uint64(len(h.b)) {
		return nil, errDamaged
	}
	if err := mem.take(n, sourcePathCost); err != nil {
		return nil, err
	}
	paths := make([]sourcePath, n)
	for i := range paths {
		for _, col := range columns {
			switch v := enc.readValue(h, field{form: col.form}); col.content {
			case contentPath:
				paths[i].name = v
			case contentDir:
				paths[i].dir = v.n
			}
		}
	}
	return paths, nil
}

func (p *lineProgram) run(t *lineTable, minAddr uint64, mem *budget) error {
	var spans []span
	var rows []row
	start := row{file: 1, line: 1}
	for r := start; p.code.more(); {
		emit, end := p.step(&r)
		switch n := len(rows); {
		case end:
			if err := mem.take(1, 24+spanCost); err != nil {
				return err
			}
			if n > 0 && rows[0].addr >= minAddr {
				spans = append(spans, span{rows[0].addr, r.addr, -len(t.sequences)})
				t.sequences = append(t.sequences, rows)
			}
			r, rows = start, nil
		case !emit, n > 0 && rows[n-1].file == r.file && rows[n-1].line == r.line:
		case n > 0 && rows[n-1].addr == r.addr:
			rows[n-1] = r
		default:
			if err := mem.take(1, rowCost); err != nil {
				return err
			}
			rows = append(rows, r)
		}
	}
	if p.code.bad {
		return errDamaged
	}
	t.byAddr = newIndex(spans)
	return nil
}

// step runs one instruction, and reports whether r is now a row or the end of a sequence.
func (p *lineProgram) step(r *row) (emit, end bool) {
	const (
		opExtended, opCopy, opAdvancePC, opAdvanceLine, opSetFile = 0, 1, 2, 3, 4
		opConstAddPC, opFixedAdvancePC                            = 8, 9
		extEndSequence, extSetAddress                             = 1, 2
	)
	c := &p.code
	op := c.uint(1)
	if op >= p.opBase {
		r.addr += (op - p.opBase) / p.lineRange * p.addrStep
		r.line += uint32(p.lineBase) + uint32((op-p.opBase)%p.lineRange)
		return true, false
	}
	switch op {
	case opExtended:
		ext := c.cut(c.uleb())
		switch ext.uint(1) {
		case extEndSequence:
			return false, true
		case extSetAddress:
			r.addr = ext.uint(uint64(len(ext.b)))
		}
	case opCopy:
		return true, false
	case opAdvancePC:
		r.addr += c.uleb() * p.addrStep
	case opAdvanceLine:
		r.line += uint32(c.sleb())
	case opSetFile:
		r.file = uint32(c.uleb())
	case opConstAddPC:
		r.addr += (255 - p.opBase) / p.lineRange * p.addrStep
	case opFixedAdvancePC:
		r.addr += c.uint(2)
	default:
		for range p.operands[op-1] {
			c.uleb()
		}
	}
	return false, false
}

func (t *lineTable) find(addr uint64) (row, bool) {
	id, ok := t.byAddr.find(addr)
	if !ok {
		return row{}, false
	}
	rows := t.sequences[-id]
	return rows[sort.Search(len(rows)-1, func(i int) bool { return rows[i+1].addr > addr })], true
}

// path returns the name of a file. It counts from its folder, and that from the compiler's.
func (t *lineTable) path(file uint32) string {
	if uint64(file) >= uint64(len(t.files)) {
		return ""
	}
	u, f := t.unit, t.files[file]
	name := string(u.stringIn(t.header, f.name))
	under := func(dir []byte) {
		if name != "" && !path.IsAbs(name) {
			name = path.Join(string(dir), name)
		}
	}
	if f.dir > 0 && f.dir < uint64(len(t.dirs)) { // folder 0 is the compiler's
		under(u.stringIn(t.header, t.dirs[f.dir].name))
	}
	under(u.string(u.root.dir))
	return name
}
