package record

import (
	"hash/maphash"
	"iter"
	"math"
)

// A Mapping is a range of addresses and what is mapped there. Those that a
// [Tracker] returns are shared, and must not be changed.
type Mapping struct {
	Start, End uint64 // End is the first address after it
	Offset     uint64 // of Start in the file
	Path       string // or a name such as "[vdso]", "//anon" or "[kernel.kallsyms]_text"
	BuildID    string // in hex, if the record had one

	Major, Minor uint32
	Inode        uint64

	Exec bool // it holds code
	// Symbol marks kernel code that a [Ksymbol] announced. Path is then its name.
	Symbol bool
}

// A Space is an address space at one moment: mappings that do not overlap. It
// never changes, costs nothing to keep, and is safe for concurrent use. Two
// Spaces that are == have the same mappings. The zero Space is empty.
type Space struct {
	root *node
}

// A node is part of a treap, ordered by address, that is copied along the path
// of each change. So a fork shares its parent's space, and a mapping takes time
// in the logarithm of their number.
type node struct {
	mapping     *Mapping
	priority    uint64
	left, right *node
}

var prioritySeed = maphash.MakeSeed()

// Find returns the mapping that holds addr, or nil.
func (s Space) Find(addr uint64) *Mapping {
	for n := s.root; n != nil; {
		switch {
		case addr < n.mapping.Start:
			n = n.left
		case addr >= n.mapping.End:
			n = n.right
		default:
			return n.mapping
		}
	}
	return nil
}

// All yields the mappings in order of address.
func (s Space) All() iter.Seq[*Mapping] {
	return s.Overlapping(0, math.MaxUint64)
}

// Overlapping yields the mappings that hold an address from start up to end, in order.
func (s Space) Overlapping(start, end uint64) iter.Seq[*Mapping] {
	return func(yield func(*Mapping) bool) { s.root.walk(start, end, yield) }
}

func (n *node) walk(start, end uint64, yield func(*Mapping) bool) bool {
	switch {
	case n == nil || start >= end:
		return true
	case n.mapping.End <= start:
		return n.right.walk(start, end, yield)
	case n.mapping.Start >= end:
		return n.left.walk(start, end, yield)
	}
	return n.left.walk(start, end, yield) && yield(n.mapping) && n.right.walk(start, end, yield)
}

// with returns s with m in place of whatever it overlaps.
func (s Space) with(m *Mapping) Space {
	if old := s.Find(m.Start); m.Start >= m.End || old != nil && *old == *m {
		return s
	}
	below, above := s.around(m.Start, m.End)
	return Space{join(join(below, leaf(m)), above)}
}

// without returns s with nothing from start up to end.
func (s Space) without(start, end uint64) Space { return Space{join(s.around(start, end))} }

// around returns what lies below start and what lies at or above end, with the
// mappings that cross either trimmed.
func (s Space) around(start, end uint64) (below, above *node) {
	below, above = s.root.upTo(start), s.root.from(end)
	if m := s.Find(start); m != nil && m.Start < start {
		head := *m
		head.End = start
		below = join(below, leaf(&head))
	}
	if m := s.Find(end); m != nil && m.Start < end {
		tail := *m
		tail.Start, tail.Offset = end, m.Offset+(end-m.Start)
		above = join(leaf(&tail), above)
	}
	return below, above
}

func leaf(m *Mapping) *node {
	return &node{mapping: m, priority: maphash.Comparable(prioritySeed, m.Start)}
}

// withChildren returns n, or a copy if its children are others.
func (n *node) withChildren(left, right *node) *node {
	if left == n.left && right == n.right {
		return n
	}
	return &node{n.mapping, n.priority, left, right}
}

// upTo returns the mappings that end at or before addr.
func (n *node) upTo(addr uint64) *node {
	switch {
	case n == nil:
		return nil
	case n.mapping.End > addr:
		return n.left.upTo(addr)
	}
	return n.withChildren(n.left, n.right.upTo(addr))
}

// from returns the mappings that start at or after addr.
func (n *node) from(addr uint64) *node {
	switch {
	case n == nil:
		return nil
	case n.mapping.Start < addr:
		return n.right.from(addr)
	}
	return n.withChildren(n.left.from(addr), n.right)
}

// join returns the mappings of a and b, all of a's being below b's.
func join(a, b *node) *node {
	switch {
	case a == nil:
		return b
	case b == nil:
		return a
	case a.priority > b.priority:
		return a.withChildren(a.left, join(a.right, b))
	}
	return b.withChildren(join(a, b.left), b.right)
}
