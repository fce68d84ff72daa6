package main

import (
	"cmp"
	"strings"
	"unicode"
)

// A row describes one kind of packet.
type row struct {
	name       string // of the Kind, the accessor and the encoder's method
	text       string // what Kind.String returns; by default the name in lower case
	doc        string // continues a sentence that begins with the name
	style      style
	keepsBlock bool // an open block stays open
	resetsIP   bool
	layouts    []layout
	fields     []field
}

// A style says what a packet's payload means.
type style int

const (
	plain    style = iota // the row's fields
	branches              // a stop bit, then one bit or more for as many branches
	address               // the low bytes of an IP; a layout's index is its IPBytes
)

// A layout is one way in which a packet appears on the wire.
//
// Its bits name the bytes in order. A byte is two upper-case hex digits, or
// eight characters with the top bit first: 0 and 1 are fixed, a letter belongs
// to a field, and - is reserved, which is written as zero and ignored when read.
// x*3 is three whole bytes of x. Fields are little-endian.
type layout struct {
	bits   string
	signed bool // the address is sign-extended
	opens  int  // begins a block with items of this size
	within int  // appears only in a block with items of this size
}

// A field is one result of a packet's accessor. A field without a letter is a
// flag that picks the second of two layouts. A row with several layouts and no
// such flag is encoded in the first that holds its value.
type field struct {
	letter byte
	name   string
	text   string // its name in print; by default the name in snake case
	shift  int    // low bits that are zero, and left off the wire
	hex    bool
}

func one(bits string) []layout { return []layout{{bits: bits}} }

// extensible returns the layouts of a packet of 1 to limit bytes, each of
// which tells whether another follows.
func extensible(only, first, middle, last string, limit int) []layout {
	layouts := one(only)
	for n := range limit - 1 {
		layouts = append(layouts, layout{bits: first + strings.Repeat(" "+middle, n) + " " + last})
	}
	return layouts
}

func (r row) label() string { return cmp.Or(r.text, strings.ToLower(r.name)) }

func (f field) label() string {
	var b strings.Builder
	previous := 'A'
	for _, c := range cmp.Or(f.text, f.name) {
		if unicode.IsUpper(c) && unicode.IsLower(previous) {
			b.WriteByte('_')
		}
		b.WriteRune(unicode.ToLower(c))
		previous = c
	}
	return b.String()
}
