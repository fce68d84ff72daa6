package flow

import (
	"math/bits"
	"unsafe"
)

// An entry is what one token does in one state. It fills a cache line.
//
// If the token returns to a call from before it, the outcome depends on the call
// stack too. The entry then only asks for that return address, and the answer is
// the key to another entry.
type entry struct {
	key
	hits   uint32 // since the last flush
	edges  uint32 // where its edges start in table.lists
	nedges uint8
	ask    uint8 // the place in the call stack that it asks for, or zero
	effect stackEffect
	calls  [inlineCalls]uint64 // the oldest of what it leaves on the stack
}

// inlineCalls is how many return addresses an entry holds. Any more follow its
// edges in table.lists, each as two words.
const inlineCalls = 3

// A slot points to an entry. It holds the entry's next state as well, so that
// the next lookup can start while the entry is still being fetched.
type slot struct {
	entry uint32 // zero if the slot is free
	next  uint32 // a state's id; in a free slot, part of the hash that last missed here
}

// A table maps keys to entries, by open addressing.
type table struct {
	slots   []slot
	shift   uint8    // turns a hash into an index of slots
	entries []entry  // the first is a blank
	lists   []uint32 // an edge's id, shifted left by 8, and how often it is taken
	touched []uint32 // the entries that have hits, with room for all

	states  []state // by id; the first is a blank
	stateID map[state]uint32
}

const (
	minSlots = 64
	// sparseness is the least number of slots per entry. Each collision costs a
	// mispredicted branch, so the table is kept thin.
	sparseness = 4
	// askID marks the ids of asking entries, where a state's id would be.
	askID = 1 << 31
)

func newTable() table {
	t := table{entries: []entry{{key: key{tag: 1}}}, states: make([]state, 1), stateID: make(map[state]uint32)}
	t.touched = make([]uint32, 0, 1)
	t.resize(minSlots)
	return t
}

// size returns the bytes that the table holds.
func (t *table) size() int {
	const stateCost = int(unsafe.Sizeof(state{}))
	const mapCost = (stateCost + 9) * 16 / 7 // just after it has grown
	return len(t.slots)*int(unsafe.Sizeof(slot{})) + cap(t.entries)*int(unsafe.Sizeof(entry{})) +
		(cap(t.lists)+cap(t.touched))*4 + cap(t.states)*stateCost + len(t.states)*mapCost
}

// intern returns the id of s.
func (t *table) intern(s *state) uint32 {
	id, ok := t.stateID[*s]
	if !ok {
		id = uint32(len(t.states))
		t.states, t.stateID[*s] = append(doubled(t.states), *s), id
	}
	return id
}

// doubled makes room for one more element. Unlike append it always doubles,
// because copying and page faults are much of the cost of a first decode.
func doubled[T any](s []T) []T {
	if len(s) < cap(s) {
		return s
	}
	return append(make([]T, 0, max(2*len(s), 16)), s...)
}

// find returns the slot of k, or the free slot where it belongs.
func (t *table) find(k key) *slot {
	for i := k.hash() >> t.shift; ; i++ {
		s := &t.slots[i&uint64(len(t.slots)-1)]
		if s.entry == 0 || t.entries[s.entry].key == k {
			return s
		}
	}
}

// add inserts e, whose key must be new, and returns its index.
func (t *table) add(e *entry, next uint32) uint32 {
	if len(t.entries)*sparseness >= len(t.slots) {
		t.resize(2 * len(t.slots))
	}
	index := uint32(len(t.entries))
	*t.find(e.key) = slot{index, next}
	t.entries = append(doubled(t.entries), *e)
	if cap(t.touched) < len(t.entries) {
		t.touched = append(make([]uint32, 0, cap(t.entries)), t.touched...)
	}
	return index
}

func (t *table) resize(n int) {
	old := t.slots
	t.slots, t.shift = make([]slot, n), uint8(64-bits.TrailingZeros(uint(n)))
	for _, s := range old {
		if s.entry != 0 {
			*t.find(t.entries[s.entry].key) = s
		}
	}
}

// answer returns the key that follows an asking entry, given the return address.
func answer(ask uint32, addr uint64) key {
	return key{run: addr, tag: uint64(ask) << 8}
}
