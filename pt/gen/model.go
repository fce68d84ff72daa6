package main

import (
	"errors"
	"fmt"
	"math/bits"
	"slices"
	"strconv"
	"strings"
)

// What pt.Packet has room for.
const (
	maxKinds  = 63
	maxSize   = 16
	wordSize  = 8
	valueBits = 64
	kindShift = 56 // of the kind in Packet.meta
	auxShift  = 48 // of the auxiliary byte
)

// A packet is a row, parsed and checked.
//
// A decoded packet has a value and an auxiliary byte. The value holds the
// field bits, packed in wire order. The auxiliary byte holds the index of the
// layout and, if the value has no room for it, the first byte that has fields.
type packet struct {
	row
	kind    int
	forms   []*form
	results []result
}

// A form is a layout, parsed.
type form struct {
	layout
	packet  *packet
	variant int    // the index of the layout
	letters []byte // one for each bit, lowest first
	fixed   []byte // the packet with every field zero
	mask    []byte // the fixed bits
	value   []run  // where the bits of the value are
	auxAt   int    // which byte goes to the auxiliary byte,
	auxMask byte   // and which of its bits
}

// A run is a range of n bits within one word, at from in the packet and at to in the value.
type run struct{ from, to, n int }

// A result is a field with its place in a decoded packet.
type result struct {
	field
	inAux bool
	at, n int
}

func (f *form) size() int { return len(f.fixed) }

// width returns the number of bits in the value.
func (f *form) width() (n int) {
	for _, r := range f.value {
		n += r.n
	}
	return n
}

// allows reports whether byte i of the form can be b.
func (f *form) allows(i int, b byte) bool {
	if f.packet.style == branches && f.size() == 1 && b>>f.value[0].from < 2 {
		return false // no branch below the stop bit
	}
	return b&f.mask[i] == f.fixed[i]
}

// keptIP returns the bits of the last IP that outlive the form.
func (f *form) keptIP() uint64 {
	switch {
	case f.packet.resetsIP || f.signed:
		return 0
	case f.packet.style == address:
		return ^lowBits(f.width())
	}
	return lowBits(64)
}

func lowBits(n int) uint64 { return 1<<n - 1 }

// A model is the whole table, parsed and checked.
type model []*packet

// forms returns the forms that satisfy keep, in the table's order.
func (m model) forms(keep func(*form) bool) (forms []*form) {
	for _, p := range m {
		for _, f := range p.forms {
			if keep(f) {
				forms = append(forms, f)
			}
		}
	}
	return forms
}

func (m model) named(name string) *packet {
	return m[slices.IndexFunc(m, func(p *packet) bool { return p.name == name })]
}

func anyForm(*form) bool { return true }

func load(rows []row) (model, error) {
	if len(rows) > maxKinds {
		return nil, fmt.Errorf("%d rows, but there is room for %d kinds", len(rows), maxKinds)
	}
	var m model
	for i, r := range rows {
		p := &packet{row: r, kind: i + 1}
		if err := p.parse(); err != nil {
			return nil, fmt.Errorf("%s: %w", r.name, err)
		}
		if slices.ContainsFunc(m, func(q *packet) bool { return q.name == p.name || q.label() == p.label() }) {
			return nil, fmt.Errorf("%s: the name is taken", r.name)
		}
		m = append(m, p)
	}
	forms := m.forms(anyForm)
	for i, f := range forms {
		for _, g := range forms[:i] {
			if overlap(f, g) {
				return nil, fmt.Errorf("%s (%s) overlaps %s (%s)", f.packet.name, f.bits, g.packet.name, g.bits)
			}
		}
	}
	return m, nil
}

// overlap reports whether some bytes could start both forms.
func overlap(f, g *form) bool {
	if f.within < g.within {
		f, g = g, f
	}
	// An item may shadow a packet that has no place in a block.
	if f.within != g.within && (g.within != 0 || !g.packet.keepsBlock) {
		return false
	}
	for i := range min(f.size(), g.size()) {
		if !slices.ContainsFunc(f.values(i), func(b byte) bool { return g.allows(i, b) }) {
			return false
		}
	}
	return true
}

// values returns all that byte i of the form can be.
func (f *form) values(i int) (values []byte) {
	for b := range 256 {
		if f.allows(i, byte(b)) {
			values = append(values, byte(b))
		}
	}
	return values
}

func (p *packet) parse() error {
	spill := false
	for i, l := range p.layouts {
		if l.bits == "" {
			continue
		}
		letters, err := parseBits(l.bits)
		if err != nil {
			return err
		}
		for _, c := range letters {
			if isField(c) && p.style == plain && !slices.ContainsFunc(p.fields, func(f field) bool { return f.letter == c }) {
				return fmt.Errorf("no field has the letter %c", c)
			}
		}
		f := &form{layout: l, packet: p, variant: i, letters: letters}
		f.place(false)
		spill = spill || f.width() > valueBits
		p.forms = append(p.forms, f)
	}
	if len(p.forms) == 0 {
		return errors.New("no layout")
	}
	for _, f := range p.forms {
		f.place(spill)
		if f.width() > valueBits || uint64(f.auxMask)&lowBits(bits.Len(uint(len(p.layouts)-1))) != 0 {
			return fmt.Errorf("the fields of %s do not fit in a Packet", f.bits)
		}
	}
	for _, fd := range p.fields {
		r, err := p.locate(fd)
		if err != nil {
			return fmt.Errorf("field %s: %w", fd.name, err)
		}
		p.results = append(p.results, r)
	}
	return nil
}

func isField(c byte) bool { return 'a' <= c && c <= 'z' }

// parseBits returns one character for each bit of a layout, lowest first.
func parseBits(layout string) ([]byte, error) {
	var letters []byte
	for word := range strings.FieldsSeq(layout) {
		text, count := word, uint64(1)
		var err error
		if c, n, ok := strings.Cut(word, "*"); ok {
			text = strings.Repeat(c, 8)
			count, err = strconv.ParseUint(n, 10, 8)
		} else if len(word) == 2 {
			var b uint64
			b, err = strconv.ParseUint(word, 16, 8)
			text = fmt.Sprintf("%08b", b)
		}
		if err != nil || len(text) != 8 || strings.Trim(text, "01-abcdefghijklmnopqrstuvwxyz") != "" {
			return nil, fmt.Errorf("%q is not a byte", word)
		}
		b := []byte(text)
		slices.Reverse(b)
		letters = append(letters, slices.Repeat(b, int(count))...)
	}
	if n := len(letters) / 8; n < 1 || n > maxSize {
		return nil, fmt.Errorf("%d bytes, want 1 to %d", n, maxSize)
	}
	return letters, nil
}

// place sorts the form's bits. With spill, the first byte that has fields goes
// to the auxiliary byte.
func (f *form) place(spill bool) {
	f.fixed, f.mask = make([]byte, len(f.letters)/8), make([]byte, len(f.letters)/8)
	f.value, f.auxAt, f.auxMask = nil, slices.IndexFunc(f.letters, isField)/8, 0
	for i, c := range f.letters {
		switch last := len(f.value) - 1; {
		case c == '0' || c == '1':
			f.mask[i/8] |= 1 << (i % 8)
			f.fixed[i/8] |= (c - '0') << (i % 8)
		case c == '-':
		case spill && i/8 == f.auxAt:
			f.auxMask |= 1 << (i % 8)
		case last >= 0 && f.value[last].from+f.value[last].n == i && i/8-f.value[last].from/8 < wordSize:
			f.value[last].n++
		default:
			f.value = append(f.value, run{from: i, to: f.width(), n: 1})
		}
	}
}

// locate finds the place of a field, which all forms must agree on.
func (p *packet) locate(fd field) (result, error) {
	r := result{field: fd}
	if fd.letter == 0 {
		if len(p.layouts) != 2 {
			return r, errors.New("a flag without a letter needs two layouts")
		}
		r.inAux, r.n = true, 1
		return r, nil
	}
	var longest []int
	for _, f := range p.forms {
		places := f.places(fd.letter)
		if n := min(len(places), len(longest)); !slices.Equal(places[:n], longest[:n]) {
			return r, errors.New("the layouts put it in different places")
		}
		if len(places) > len(longest) {
			longest = places
		}
	}
	if len(longest) == 0 {
		return r, errors.New("no layout has its letter")
	}
	r.inAux, r.at, r.n = longest[0] >= valueBits, longest[0]%valueBits, len(longest)
	for i, at := range longest {
		if at != longest[0]+i {
			return r, errors.New("another field splits it")
		}
	}
	return r, nil
}

// places returns where the bits of a letter go, counting through the value
// and on into the auxiliary byte.
func (f *form) places(letter byte) (places []int) {
	to := 0
	for i, c := range f.letters {
		if !isField(c) {
			continue
		}
		at := to
		if f.auxMask != 0 && i/8 == f.auxAt {
			at = valueBits + i%8
		} else {
			to++
		}
		if c == letter {
			places = append(places, at)
		}
	}
	return places
}
