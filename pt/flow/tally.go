package flow

import (
	"math/bits"
	"unsafe"
)

// A tally gives edges small ids, and counts them.
type tally struct {
	slots   []uint32    // ids by open addressing; zero if free
	edges   []knownEdge // by id; the first is a blank
	counts  []uint64    // by id
	touched []uint32    // the ids whose count is not zero, with room for all
}

type knownEdge struct {
	Edge
	index  uint64 // as from Coverage.Index
	listed uint32 // where it last appeared in table.lists
}

func newTally() tally {
	return tally{slots: make([]uint32, minSlots), edges: make([]knownEdge, 1), counts: make([]uint64, 1)}
}

// size returns the bytes that the tally holds.
func (t *tally) size() int {
	return (len(t.slots)+cap(t.touched))*4 + cap(t.edges)*int(unsafe.Sizeof(knownEdge{})) + cap(t.counts)*8
}

// find returns the slot of e, or the free slot where it belongs.
func (t *tally) find(e Edge) *uint32 {
	mask := uint64(len(t.slots) - 1)
	for i := (key{run: e.From, payload: e.To}).hash() >> (bits.LeadingZeros64(mask) & 63); ; i++ {
		if s := &t.slots[i&mask]; *s == 0 || t.edges[*s].Edge == e {
			return s
		}
	}
}

// insert adds e, which must be new, and returns its id.
func (t *tally) insert(e Edge, index uint64) uint32 {
	id := uint32(len(t.edges))
	t.edges, t.counts = append(doubled(t.edges), knownEdge{Edge: e, index: index}), append(doubled(t.counts), 0)
	if cap(t.touched) < len(t.edges) {
		t.touched = append(make([]uint32, 0, cap(t.edges)), t.touched...)
	}
	first := id
	if len(t.edges)*sparseness > len(t.slots) {
		t.slots, first = make([]uint32, 2*len(t.slots)), 1
	}
	for i := first; i <= id; i++ {
		*t.find(t.edges[i].Edge) = i
	}
	return id
}

// count adds one to the count of an edge.
func (t *tally) count(id uint32) {
	if t.counts[id] == 0 {
		t.touched = append(t.touched, id)
	}
	t.counts[id]++
}

// collect adds the edges of the entries that were hit, and clears their hits.
func (t *tally) collect(from *table) {
	counts, touched, n := t.counts, t.touched[:cap(t.touched)], len(t.touched)
	entries, lists := from.entries, from.lists
	for _, i := range from.touched {
		e := &entries[i]
		hits := uint64(e.hits)
		e.hits = 0
		for _, listed := range lists[e.edges:][:e.nedges] {
			id := listed >> 8
			count := counts[id]
			touched[n] = id
			n += isZero(count)
			counts[id] = count + hits*uint64(uint8(listed))
		}
	}
	t.touched, from.touched = touched[:n], from.touched[:0]
}

// isZero returns 1 or 0 without a branch, for lists that grow unpredictably.
func isZero(v uint64) int {
	if v == 0 {
		return 1
	}
	return 0
}

// A sink is where counts end up. One of its fields is set.
type sink struct {
	bytes  []byte
	words  []uint16
	counts map[Edge]uint64
}

func (s sink) add(e Edge, index, n uint64) {
	switch {
	case s.bytes != nil:
		addToCell(s.bytes, index, n)
	case s.words != nil:
		addToCell(s.words, index, n)
	case s.counts != nil:
		s.counts[e] += n
	}
}

// drain moves the counts into s, and returns their sum.
func (t *tally) drain(s sink) (sum uint64) {
	switch {
	case s.bytes != nil:
		sum = drainCells(t, s.bytes)
	case s.words != nil:
		sum = drainCells(t, s.words)
	default:
		for _, id := range t.touched {
			sum += t.counts[id]
			s.add(t.edges[id].Edge, t.edges[id].index, t.counts[id])
			t.counts[id] = 0
		}
	}
	t.touched = t.touched[:0]
	return sum
}

func drainCells[T cell](t *tally, cells []T) (sum uint64) {
	counts, edges := t.counts, t.edges
	for _, id := range t.touched {
		n := counts[id]
		counts[id] = 0
		sum += n
		addToCell(cells, edges[id].index, n)
	}
	return sum
}

type cell interface{ uint8 | uint16 }

func addToCell[T cell](cells []T, index, n uint64) {
	c := &cells[index&uint64(len(cells)-1)]
	*c = T(min(uint64(*c)+n, uint64(^T(0))))
}
