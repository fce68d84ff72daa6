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
func (t *tally) drain(from *table, s sink) uint64 {
	from.tidy()
	touched := from.touched[:from.ntouched]
	from.ntouched = 0
	switch {
	case s.bytes != nil:
		return drainCells(from, touched, s.bytes)
	case s.words != nil:
		return drainCells(from, touched, s.words)
	}
	return t.drainCounts(from, touched, s.counts)
}

func drainCells[T cell](from *table, touched []uint32, cells []T) (sum uint64) {
	if len(cells) == 0 {
		return 0 // never, but it spares the loop a bounds check
	}
	for _, i := range touched {
		hits, total, list := from.take(i)
		sum += total
		for _, l := range list {
			addToCell(cells, l.index, hits*uint64(uint8(l.times)))
		}
	}
	return sum
}

func (t *tally) drainCounts(from *table, touched []uint32, counts map[Edge]uint64) (sum uint64) {
	t.counts = append(t.counts, make([]uint64, len(t.edges)-len(t.counts))...)
	for _, i := range touched {
		hits, total, list := from.take(i)
		sum += total
		for _, l := range list {
			place := l.times >> 8
			if t.counts[place] == 0 {
				t.touched = append(t.touched, place)
			}
			t.counts[place] += hits * uint64(uint8(l.times))
		}
	}
	for _, place := range t.touched {
		if counts != nil {
			counts[t.ids.keys[place]] += t.counts[place]
		}
		t.counts[place] = 0
	}
	t.touched = t.touched[:0]
	return sum
}

type cell interface{ uint8 | uint16 }

func addToCell[T cell](cells []T, index uint32, n uint64) {
	c := &cells[uint(index)&uint(len(cells)-1)]
	*c = T(min(uint64(*c)+n, uint64(^T(0))))
}
