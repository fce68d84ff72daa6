package main

import (
	"iter"
	"maps"
	"math/bits"
	"slices"
)

// A plan says how the vector scanners treat each form.
//
// They guess, for every byte at once, the size and the key of a packet that
// would start there. Following the sizes finds the packets. A key then selects
// constants with which one branch-free path checks and unpacks a packet. Forms
// that fail the check get code of their own if their size was guessed right,
// and else stop the scanner. So a poor guess costs time, but is never wrong.
type plan struct {
	model
	tnt    *form
	escape byte // the first byte of packets that the second byte tells apart

	// A size is 1 + extra[column[b0&15] | b0>>4&14] + (more[b0&15] & b1),
	// or 1 + escaped[b1>>4]. A column of noColumn adds nothing.
	column, extra, more, escaped [16]byte

	sized   []*form        // those whose size is guessed right and whose value is in one word
	common  map[byte]*form // by key
	special []*form
}

// noColumn makes a byte shuffle give zero.
const noColumn = 0x80

func newPlan(m model) *plan {
	p := &plan{model: m, tnt: m.named("TNT8").forms[0], escape: m.named("PSB").forms[0].fixed[0], common: map[byte]*form{}}
	forms := m.forms(func(f *form) bool { return f.within == 0 && f.opens == 0 && f != p.tnt && f.packet.name != "PAD" })
	p.guessEscaped(forms)
	p.guessOthers(forms)
	for _, f := range forms {
		keys, sized := p.keys(f)
		if !sized || len(f.value) > 0 && f.value[0].from < 8*f.lastWord() {
			continue
		}
		p.sized = append(p.sized, f)
		special := f.signed // the common path takes only its positive half
		for _, key := range keys {
			if p.common[key] == nil && f.simple() {
				p.common[key] = f
			} else {
				special = true
			}
		}
		if special {
			p.special = append(p.special, f)
		}
	}
	// Special forms are tried in turn, and addresses are seldom among them.
	slices.SortStableFunc(p.special, func(f, g *form) int { return f.rank() - g.rank() })
	return p
}

func (f *form) rank() int {
	switch {
	case f.packet.resetsIP:
		return 0
	case f.packet.style == plain:
		return 1
	}
	return 2
}

// simple reports whether the common path can decode the form.
func (f *form) simple() bool {
	return f.size() <= wordSize && f.auxMask == 0 && f.packet.style != branches && !f.packet.resetsIP
}

// starts reports whether the form can start with two bytes.
func (f *form) starts(b0, b1 byte) bool { return f.allows(0, b0) && (f.size() == 1 || f.allows(1, b1)) }

// extraOf returns the size, less one, of the first form that can start with two bytes.
func extraOf(forms []*form, b0, b1 byte) (extra byte, ok bool) {
	for _, f := range forms {
		if f.starts(b0, b1) {
			return byte(f.size() - 1), true
		}
	}
	return 0, false
}

// guessEscaped gives each high nibble of the second byte to the first row that has it.
func (p *plan) guessEscaped(forms []*form) {
	for _, f := range slices.Backward(forms) {
		if f.allows(0, p.escape) {
			for _, b1 := range f.values(1) {
				p.escaped[b1>>4] = byte(f.size() - 1)
			}
		}
	}
}

// guessOthers finds, for each low nibble of the first byte, a column of extra
// that is still free or already right.
func (p *plan) guessOthers(forms []*form) {
	taken := map[byte]byte{}
	for low := range byte(16) {
		p.column[low] = noColumn
		if even, ok := extraOf(forms, low, 0); ok && low != p.escape {
			if odd, _ := extraOf(forms, low, 1); odd == even+1 {
				p.more[low] = 1
			}
		}
		for _, column := range []byte{noColumn, 15, 1, 0} {
			if cells, ok := p.fit(forms, taken, low, column); ok {
				p.column[low], taken = column, cells
				break
			}
		}
	}
	for i, extra := range taken {
		p.extra[i] = extra
	}
}

// fit returns the cells of extra that are taken once a low nibble uses a column.
func (p *plan) fit(forms []*form, taken map[byte]byte, low, column byte) (map[byte]byte, bool) {
	cells := maps.Clone(taken)
	for high := range byte(16) {
		extra, ok := extraOf(forms, high<<4|low, 0)
		if !ok || high<<4|low == p.escape || column == noColumn && extra == 0 {
			continue
		}
		if old, ok := cells[column|high&14]; column == noColumn || ok && old != extra {
			return nil, false
		}
		cells[column|high&14] = extra
	}
	return cells, true
}

// firstExtra returns what the first byte alone adds to a guessed size.
func (p *plan) firstExtra(b0 byte) byte {
	if column := p.column[b0&15]; column != noColumn {
		return p.extra[column|b0>>4&14]
	}
	return 0
}

// guess does for two bytes, other than TNT8, what the scanners do for all.
func (p *plan) guess(b0, b1 byte) (key byte, size int) {
	if b0 == p.escape {
		return b0 | b1&0xf0, 1 + int(p.escaped[b1>>4])
	}
	return b0, 1 + int(p.firstExtra(b0)+p.more[b0&15]&b1)
}

// runKey returns the key of a run of n TNT8 packets.
func runKey(n int) byte { return byte(n-1) << 4 }

// keys returns the keys that a form can get, and whether its size is always guessed right.
func (p *plan) keys(f *form) (keys []byte, sized bool) {
	for b0, b1 := range f.openings() {
		key, size := p.guess(b0, b1)
		if size != f.size() {
			return nil, false
		}
		if !slices.Contains(keys, key) {
			keys = append(keys, key)
		}
	}
	return keys, true
}

// openings yields every two bytes that the form can start with.
func (f *form) openings() iter.Seq2[byte, byte] {
	return func(yield func(b0, b1 byte) bool) {
		for _, b0 := range f.values(0) {
			for b1 := range 256 {
				if f.starts(b0, byte(b1)) && !yield(b0, byte(b1)) {
					return
				}
			}
		}
	}
}

// branchBits returns the bits of b that are branches, if it is a TNT8.
func (p *plan) branchBits(b byte) byte {
	if b == 0 {
		return 0
	}
	return byte(lowBits(bits.Len8(b)-1)) &^ p.tnt.mask[0]
}

// fieldBits returns the bits of the value among the eight bytes from at on.
func (f *form) fieldBits(at int) (mask uint64) {
	for _, r := range f.value {
		mask |= lowBits(r.n) << (r.from - 8*at)
	}
	return mask
}

// lastWord returns where the word starts that has all of the form's value.
func (f *form) lastWord() int { return max(0, f.size()-wordSize) }

// meta returns Packet.meta for the form at offset 0, less what its bytes add.
func (f *form) meta() uint64 { return uint64(f.packet.kind)<<kindShift | uint64(f.variant)<<auxShift }

// setsIP reports whether the form holds an address.
func (f *form) setsIP() bool { return f.packet.style == address && f.width() > 0 }
