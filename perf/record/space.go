package record

import (
	"iter"
	"math"

	"github.com/perfloom/perfloom/internal/ranges"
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
	mappings ranges.Map[trimmable]
}

// trimmable makes a Mapping a value for a ranges.Map.
type trimmable struct{ *Mapping }

func (m trimmable) Trim(first, last uint64) trimmable {
	part := *m.Mapping
	part.Start, part.End, part.Offset = first, last+1, m.Offset+(first-m.Start)
	return trimmable{&part}
}

// Find returns the mapping that holds addr, or nil.
func (s Space) Find(addr uint64) *Mapping {
	m, _ := s.mappings.Find(addr)
	return m.Mapping
}

// All yields the mappings in order of address.
func (s Space) All() iter.Seq[*Mapping] {
	return s.Overlapping(0, math.MaxUint64)
}

// Overlapping yields the mappings that hold an address from start up to end, in order.
func (s Space) Overlapping(start, end uint64) iter.Seq[*Mapping] {
	return func(yield func(*Mapping) bool) {
		if start < end {
			s.mappings.Overlapping(start, end-1)(func(m trimmable) bool { return yield(m.Mapping) })
		}
	}
}

// with returns s with m in place of whatever it overlaps.
func (s Space) with(m *Mapping) Space {
	if old := s.Find(m.Start); m.Start >= m.End || old != nil && *old == *m {
		return s
	}
	return Space{s.mappings.With(m.Start, m.End-1, trimmable{m})}
}

// without returns s with nothing from start up to end.
func (s Space) without(start, end uint64) Space {
	if start >= end {
		return s
	}
	return Space{s.mappings.Without(start, end-1)}
}
