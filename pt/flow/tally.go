package flow

// A tally gives edges small ids, and hands their counts to a sink.
type tally struct {
	ids   interner[Edge]
	edges []knownEdge // in the order of ids

	// For a sink that takes exact counts, they are summed here first.
	counts  []uint64
	touched []uint32
}

type knownEdge struct {
	index  uint32 // the low half of Coverage.Index
	listed uint32 // where it last appeared in table.lists
}

// A listing is an edge that an entry takes.
type listing struct {
	index uint32 // as in knownEdge
	times uint32 // how often; above the low 8 bits, the edge's place in the tally
}

// size returns the bytes that the tally holds.
func (t *tally) size() int {
	return t.ids.size() + sizeOf(t.edges) + len(t.edges)*2*(8+4)
}

// place returns the place of e in the tally.
func (t *tally) place(e Edge, m *machine) uint32 {
	id, added := t.ids.intern(&e, hashWords(e.From, e.To))
	if added {
		t.edges = append(doubled(t.edges), knownEdge{index: uint32(index(m.code.img, &m.opts, e))})
	}
	return id - 1
}

// A sink is where counts end up. At most one of its fields is set.
type sink struct {
	bytes  []byte
	words  []uint16
	counts map[Edge]uint64
}

func (s sink) add(e Edge, index uint32, n uint64) {
	switch {
	case s.bytes != nil:
		addToCell(s.bytes, index, n)
	case s.words != nil:
		addToCell(s.words, index, n)
	case s.counts != nil:
		s.counts[e] += n
	}
}

// drain moves the hits of a table's entries into s, as edges, and returns the
// number of edges.
func (t *tally) drain(from *table, s sink) (sum uint64) {
	switch {
	case s.bytes != nil:
		drainCells(from, s.bytes)
	case s.words != nil:
		drainCells(from, s.words)
	case s.counts != nil:
		t.drainCounts(from, s.counts)
	}
	for _, i := range from.touched[:from.ntouched] {
		e := &from.entries[i]
		sum += uint64(e.hits) * uint64(e.total)
		if e.hits >= busy {
			from.promote(e)
		}
	}
	for _, i := range from.touched[:from.ntouched] {
		from.entries[i].hits = 0
	}
	from.ntouched = 0
	return sum
}

func drainCells[T cell](from *table, cells []T) {
	if len(cells) == 0 {
		return // never, but it spares the loop a bounds check
	}
	for _, i := range from.touched[:from.ntouched] {
		e := &from.entries[i]
		hits := uint64(e.hits)
		for _, l := range from.list(e) {
			addToCell(cells, l.index, hits*uint64(uint8(l.times)))
		}
	}
}

func (t *tally) drainCounts(from *table, counts map[Edge]uint64) {
	t.counts = append(t.counts, make([]uint64, len(t.edges)-len(t.counts))...)
	for _, i := range from.touched[:from.ntouched] {
		e := &from.entries[i]
		hits := uint64(e.hits)
		for _, l := range from.list(e) {
			place := l.times >> 8
			if t.counts[place] == 0 {
				t.touched = append(t.touched, place)
			}
			t.counts[place] += hits * uint64(uint8(l.times))
		}
	}
	for _, place := range t.touched {
		counts[t.ids.keys[place]] += t.counts[place]
		t.counts[place] = 0
	}
	t.touched = t.touched[:0]
}

type cell interface{ uint8 | uint16 }

func addToCell[T cell](cells []T, index uint32, n uint64) {
	c := &cells[uint(index)&uint(len(cells)-1)]
	*c = T(min(uint64(*c)+n, uint64(^T(0))))
}
