// Package ranges maps ranges of addresses to values.
package ranges

import (
	"hash/maphash"
	"iter"
	"math"
)

// A Value belongs to a range of addresses.
type Value[V any] interface {
	// Trim returns the value for the part of that range from first to last.
	Trim(first, last uint64) V
}

// A Map holds ranges that do not overlap. It never changes, so it costs nothing to
// keep and is safe for concurrent use. The zero Map is empty.
type Map[V Value[V]] struct {
	root *node[V]
}

// A node is part of a treap, ordered by address, that is copied along the path
// of each change. So a change takes time in the logarithm of the number of ranges.
type node[V Value[V]] struct {
	first, last uint64
	left, right *node[V]
	priority    uint64
	value       V
}

var prioritySeed = maphash.MakeSeed()

// Find returns the value of the range that holds addr.
func (m Map[V]) Find(addr uint64) (value V, ok bool) {
	if n := m.root.find(addr); n != nil {
		return n.value, true
	}
	return value, false
}

// Overlapping yields the values of the ranges that hold an address from first to
// last, in order.
func (m Map[V]) Overlapping(first, last uint64) iter.Seq[V] {
	return func(yield func(V) bool) { m.root.walk(first, last, yield) }
}

// Lowest returns the first value that Overlapping would yield.
func (m Map[V]) Lowest(first, last uint64) (value V, ok bool) {
	for n := m.root; n != nil; {
		if n.last < first {
			n = n.right
			continue
		}
		if n.first <= last {
			value, ok = n.value, true
		}
		n = n.left
	}
	return value, ok
}

// With returns m with value in place of whatever is from first to last.
func (m Map[V]) With(first, last uint64, value V) Map[V] {
	below, above := m.root.around(first, last)
	return Map[V]{join(join(below, leaf(first, last, value)), above)}
}

// Without returns m with nothing from first to last.
func (m Map[V]) Without(first, last uint64) Map[V] {
	return Map[V]{join(m.root.around(first, last))}
}

// All yields the values in order of address.
func (m Map[V]) All() iter.Seq[V] { return m.Overlapping(0, math.MaxUint64) }

func leaf[V Value[V]](first, last uint64, value V) *node[V] {
	return &node[V]{first: first, last: last, priority: maphash.Comparable(prioritySeed, first), value: value}
}

func (n *node[V]) find(addr uint64) *node[V] {
	for n != nil {
		switch {
		case addr < n.first:
			n = n.left
		case addr > n.last:
			n = n.right
		default:
			return n
		}
	}
	return nil
}

func (n *node[V]) walk(first, last uint64, yield func(V) bool) bool {
	switch {
	case n == nil:
		return true
	case n.last < first:
		return n.right.walk(first, last, yield)
	case n.first > last:
		return n.left.walk(first, last, yield)
	}
	return n.left.walk(first, last, yield) && yield(n.value) && n.right.walk(first, last, yield)
}

// around returns what lies below first and what lies above last, with the ranges
// that cross either trimmed.
func (n *node[V]) around(first, last uint64) (below, above *node[V]) {
	below, above = n.below(first), n.above(last)
	if cut := n.find(first); cut != nil && cut.first < first {
		below = join(below, cut.trim(cut.first, first-1))
	}
	if cut := n.find(last); cut != nil && cut.last > last {
		above = join(cut.trim(last+1, cut.last), above)
	}
	return below, above
}

func (n *node[V]) trim(first, last uint64) *node[V] {
	return leaf(first, last, n.value.Trim(first, last))
}

// withChildren returns n, or a copy if its children are others.
func (n *node[V]) withChildren(left, right *node[V]) *node[V] {
	if left == n.left && right == n.right {
		return n
	}
	return &node[V]{n.first, n.last, left, right, n.priority, n.value}
}

// below returns the ranges that lie wholly below addr.
func (n *node[V]) below(addr uint64) *node[V] {
	switch {
	case n == nil:
		return nil
	case n.last >= addr:
		return n.left.below(addr)
	}
	return n.withChildren(n.left, n.right.below(addr))
}

// above returns the ranges that lie wholly above addr.
func (n *node[V]) above(addr uint64) *node[V] {
	switch {
	case n == nil:
		return nil
	case n.first <= addr:
		return n.right.above(addr)
	}
	return n.withChildren(n.left.above(addr), n.right)
}

// join returns the ranges of a and b, all of a's being below b's.
func join[V Value[V]](a, b *node[V]) *node[V] {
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
