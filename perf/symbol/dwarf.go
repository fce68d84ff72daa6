package symbol

import (
	"debug/dwarf"
	"errors"
	"fmt"
	"math"
	"sync"
)

// A debugInfo answers from DWARF 2 to 5. It indexes a compilation unit when an
// address first falls in it, and forgets all of them when room runs out.
type debugInfo struct {
	*dwarfFile
	byAddr  index  // of units, with the ids negated so that the first of two copies wins
	minAddr uint64 // code that the linker dropped is described below this address
	room    budget // for indexes
	warn    func(error)

	mu      sync.Mutex
	left    budget
	indexes map[*unit]*unitIndex
	warned  bool
}

// A unitIndex holds the lines and functions of one unit.
type unitIndex struct {
	lines  lineTable
	calls  []call
	byAddr index
}

// A call is a function, or an inlined call of one.
type call struct {
	entry      uint64 // its offset in .debug_info
	caller     int    // its index in calls, or -1 if it is not inlined
	file, line uint32 // of the call site
}

const callCost = 24

// loadDebugInfo reads the DWARF of e. shared, if not nil, is the file to which
// dwz moved what e has in common with other files.
func loadDebugInfo(e, shared *elfFile, mem *budget, warn func(error)) (*debugInfo, error) {
	left := *mem
	f, err := loadDWARF(e, &left)
	if err == nil && shared != nil {
		f.shared, err = loadDWARF(shared, &left)
	}
	if err != nil {
		return nil, err
	}
	d := &debugInfo{dwarfFile: f, minAddr: math.MaxUint64, warn: warn}
	for _, s := range e.loads {
		if s.exec {
			d.minAddr = min(d.minAddr, max(s.addr, 2))
		}
	}
	var spans []span
	var largest budget
	for i := range f.units {
		u := &f.units[i]
		largest = max(largest, u.indexSize())
		if spans, err = u.appendSpans(spans, &u.root, -i, d.minAddr, &left); err != nil {
			return nil, err
		}
	}
	d.byAddr = newIndex(spans)

	// There is room for the largest unit's index, and for a fair share of the others'.
	size := *mem - left
	tables := budget(len(f.line) + len(f.ranges) + len(f.rangeLists) + len(f.abbrev))
	d.room = min(largest+min(256<<10+size+16*tables, 32<<20+size/2), left)
	*mem = left - d.room
	d.forget()
	return d, nil
}

// indexSize returns what a unit's index takes if the unit is as dense as tools
// make them: a function in every 15 bytes of entries, and a row in every byte of lines.
func (u *unit) indexSize() budget {
	size := budget(u.end-u.start) * (callCost + spanCost) / 15
	if u.root.lines.class != classNone {
		section := at(u.file.line, u.root.lines.n, u.file.big)
		lines, _, _ := cutUnit(&section) // indexUnit reports the damage
		size += budget(len(lines.b)) * rowCost
	}
	return size
}

func (d *debugInfo) forget() {
	d.left, d.indexes = d.room, map[*unit]*unitIndex{}
	clear(d.abbrevs)
	if d.shared != nil {
		clear(d.shared.abbrevs)
	}
}

// appendFrames appends the frames at an address. The last has no name if only its line is known.
func (d *debugInfo) appendFrames(dst []Frame, addr uint64) []Frame {
	if d == nil {
		return dst
	}
	id, ok := d.byAddr.find(addr)
	if !ok {
		return dst
	}
	u := &d.units[-id]
	d.mu.Lock()
	defer d.mu.Unlock()
	frames, err := d.framesIn(dst, u, addr)
	if errors.Is(err, errTooLarge) {
		d.forget()
		frames, err = d.framesIn(dst, u, addr)
	}
	if err != nil {
		d.indexes[u] = &unitIndex{} // not to be tried again
		if !d.warned {
			d.warned = true
			d.warn(fmt.Errorf("DWARF unit at %#x: %w", u.start, err))
		}
		return dst
	}
	return frames
}

func (d *debugInfo) framesIn(dst []Frame, u *unit, addr uint64) (_ []Frame, err error) {
	x := d.indexes[u]
	if x == nil {
		if x, err = d.indexUnit(u); err != nil {
			return nil, err
		}
		d.indexes[u] = x
	}
	place, hasLine := x.lines.find(addr)
	i, ok := x.byAddr.find(addr)
	if !ok && hasLine {
		return append(dst, Frame{File: x.lines.path(place.file), Line: int(place.line)}), nil
	}
	for depth := 0; ok && i >= 0 && depth < maxInlineDepth; depth++ {
		c := x.calls[i]
		frame, err := d.describe(u, c.entry)
		if err != nil {
			return nil, err
		}
		if hasLine {
			frame.File, frame.Line = x.lines.path(place.file), int(place.line)
		}
		dst = append(dst, frame)
		i, place, hasLine = c.caller, row{file: c.file, line: c.line}, c.line != 0 || c.file != 0
	}
	return dst, nil
}

func (d *debugInfo) indexUnit(u *unit) (*unitIndex, error) {
	const levelCost = 8
	x := new(unitIndex)
	if err := x.lines.parse(u, d.minAddr, &d.left); err != nil {
		return nil, err
	}
	abbrevs, err := u.abbrevTable(&d.left)
	if err != nil {
		return nil, err
	}
	var spans []span
	var e entry
	enclosing, deepest := []int{-1}, 0 // for each open level of the tree, the call that it lies in
	for c := u.cursor(u.first); c.more() && len(enclosing) > 0; {
		off := u.end - uint64(len(c.b))
		if err := u.readEntry(&c, abbrevs, &e); err != nil {
			return nil, err
		}
		current := enclosing[len(enclosing)-1]
		switch e.tag {
		case 0:
			enclosing = enclosing[:len(enclosing)-1]
		case dwarf.TagSubprogram:
			current = -1
			fallthrough
		case dwarf.TagInlinedSubroutine:
			// Children follow their parents, so the innermost call has the highest id.
			n := len(spans)
			if spans, err = u.appendSpans(spans, &e, len(x.calls), d.minAddr, &d.left); err == nil && len(spans) > n {
				x.calls = append(x.calls, call{off, current, uint32(e.callFile.n), uint32(e.callLine.n)})
				current, err = len(x.calls)-1, d.left.take(1, callCost)
			}
		}
		if e.children {
			if enclosing = append(enclosing, current); len(enclosing) > deepest && err == nil {
				deepest, err = len(enclosing), d.left.take(1, levelCost)
			}
		}
		if err != nil {
			return nil, err
		}
	}
	x.byAddr = newIndex(spans)
	return x, nil
}

// describe names the function of an entry. The name may be in the entry's
// abstract origin, or in the declaration that the origin refers to in turn.
func (d *debugInfo) describe(u *unit, off uint64) (Frame, error) {
	const maxHops = 8
	var frame Frame
	var plain []byte
	for hop := 0; u != nil && hop < maxHops && (frame.Symbol == "" || frame.StartLine == 0); hop++ {
		abbrevs, err := u.abbrevTable(&d.left)
		if err != nil {
			return frame, err
		}
		var e entry
		c := u.cursor(off)
		if err := u.readEntry(&c, abbrevs, &e); err != nil {
			return frame, err
		}
		if frame.Symbol == "" {
			frame.Symbol = string(u.string(e.linkageName))
		}
		if plain == nil {
			plain = u.string(e.name)
		}
		if frame.StartLine == 0 {
			frame.StartLine = int(uint32(e.declLine.n))
		}
		u, off = u.follow(e.origin)
	}
	if frame.Symbol == "" {
		frame.Symbol = string(plain)
	}
	return frame, nil
}
