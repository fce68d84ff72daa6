package main

import "slices"

// An ids numbers the forms for the AVX-512 scanner, whose byte permutes look up
// 64 entries at once. An id stands in for the key of the AVX2 scanner.
type ids struct {
	*plan
	forms [blockSize]*form
	byKey map[byte]byte
	// If the second byte has the bit flip[id], the next id is meant.
	flip [blockSize]byte
	// The forms that are left to scalar code, in the order to try them.
	scalar []*form
}

// The ids below firstFormID have no form. Those from 1 to wordSize are runs of
// as many TNT8 packets.
const (
	padID       = 0
	unknownID   = wordSize + 1
	firstFormID = unknownID + 1
)

func newIDs(p *plan) *ids {
	t := &ids{plan: p, byKey: map[byte]byte{}}
	next := firstFormID
	for i, f := range p.sized {
		keys, _ := p.keys(f)
		keys = slices.DeleteFunc(keys, func(key byte) bool { return t.byKey[key] != 0 })
		if len(keys) == 0 || next+1 >= blockSize {
			continue
		}
		for _, key := range keys {
			t.byKey[key] = byte(next)
		}
		t.forms[next] = f
		if next++; i+1 < len(p.sized) {
			if bit := flipped(f, p.sized[i+1]); bit != 0 {
				t.flip[next-1], t.forms[next] = bit, p.sized[i+1]
				next++
			}
		}
	}
	for _, f := range p.sized {
		// Scalar code comes too late to change the last IP.
		if own, sized := t.finds(f); own && !f.vectorizable() || !own && sized && f.keptIP() == lowBits(64) {
			t.scalar = append(t.scalar, f)
		}
	}
	slices.SortStableFunc(t.scalar, func(f, g *form) int { return f.rank() - g.rank() })
	return t
}

// flipped returns the one bit of the second byte that tells g from f, or 0.
func flipped(f, g *form) byte {
	if f.size() < 2 || g.size() < 2 || f.fixed[0] != g.fixed[0] || f.mask[1] != g.mask[1] || f.mask[1] == 0xff {
		return 0
	}
	if bit := f.fixed[1] ^ g.fixed[1]; bit&(bit-1) == 0 && f.fixed[1]&bit == 0 {
		return bit
	}
	return 0
}

// ofKey returns the id for a key, before the second byte can flip it.
func (t *ids) ofKey(key byte) byte { return max(t.byKey[key], unknownID) }

// finds reports whether a form always gets an id of its own, and whether it
// always gets one of the right size.
func (t *ids) finds(f *form) (own, sized bool) {
	own, sized = true, true
	for b0, b1 := range f.openings() {
		key, _ := t.guess(b0, b1)
		id := t.ofKey(key)
		if b1&t.flip[id] != 0 {
			id++
		}
		own, sized = own && t.forms[id] == f, sized && t.size(id) == f.size()
	}
	return own, sized
}

func (t *ids) size(id byte) int {
	if f := t.forms[id]; f != nil {
		return f.size()
	}
	return 1
}

// vectorizable reports whether two bytes tell the form, and two shifts give its value.
func (f *form) vectorizable() bool {
	return f.fixedSize() <= 2 && len(f.value) <= 1 && f.auxMask == 0 && f.packet.style != branches
}
