package flow

import "math/bits"

// A journal lists the entries that have been replayed. Replaying does nothing
// else with them: their hits are counted in bulk, and most of their effects on
// the call stack are never needed, because a PSB empties it first.
type journal struct {
	entries [journalSize]uint32
	n       int
	applied int // how many of them the call stack has seen
}

const journalSize = 1 << 13

// known replays t, which is at the input, and then what it can of b. It reports
// whether it knew t.
func (c *memo) known(b []byte, t *token) bool {
	if c.state == 0 {
		c.state = c.table.intern(&c.m.state)
		c.loaded = c.state
	}
	if c.journal.n > journalSize*3/4 {
		c.closeJournal()
	}
	// No token is empty, so the journal has room for all that start in b.
	start := c.in.pos
	b = b[:min(len(b), start+journalSize-c.journal.n)]
	for k, size := (key{t.text, c.state}), t.size; ; {
		var ask slot
		if ask, size = c.replay(b, k, size); ask.entry == 0 {
			break
		}
		c.catchUp()
		place := c.table.entries[ask.entry].edges
		if int(place) > c.m.stack.depth {
			break
		}
		k = key{text{run: c.m.stack.at(uint8(place))}, ask.next}
	}
	return c.in.pos != start
}

// replay is the inner loop of coverage. It replays the token at the input, given
// its key and size, and as many more as it can cut from b and find. If it stops at
// an entry that asks, it returns the slot and the size of the token.
//
// It makes no calls, and but for collisions it has no branch that depends on the
// trace. Two chains of loads run side by side: from one token's bytes to the next
// token's, and from one state's slot to the next state's.
func (c *memo) replay(b []byte, k key, size int) (ask slot, _ int) {
	slots, entries := c.table.slots, c.table.entries
	if len(slots) == 0 {
		return // never, but it spares the loop a bounds check
	}
	pos, n := c.in.pos, c.journal.n
	for i := home(k.text, k.state); ; {
		s := slots[uint(i)&uint(len(slots)-1)]
		if e := &entries[s.entry]; e.state != k.state || e.run != k.run || e.head != k.head {
			if i++; s.entry != 0 {
				continue
			}
			break
		}
		if s.next&asks != 0 {
			ask = s
			break
		}
		c.journal.entries[n&(journalSize-1)] = s.entry
		n, pos, k.state = n+1, pos+size, s.next
		if pos < 0 || pos > len(b)-window {
			break
		}

		// This is forms.cut without its checks. What they would catch, such as an
		// escape that passes for part of the run, gives a text that is in no entry.
		w := (*[window]byte)(b[pos:][:window])
		word := le.Uint64(w[:])
		nrun := bits.TrailingZeros64(word&ones|lastRun) >> 3 & 7
		head := le.Uint64(w[nrun:])
		k.text = text{word & c.forms.runMask[nrun], head & c.forms.quickMask[byte(head)]}
		size = nrun + int(c.forms.quickSize[byte(head)])
		i = home(k.text, k.state)
	}
	if n != c.journal.n {
		c.in.pos, c.state, c.journal.n = pos, k.state, n
	}
	return ask, size
}

// catchUp brings the call stack up to date with the journal.
func (c *memo) catchUp() {
	entries, pending := c.table.entries, c.journal.entries[c.journal.applied:c.journal.n]
	c.journal.applied = c.journal.n
	for i := len(pending) - 1; i > 0; i-- {
		if entries[pending[i]].effect.forgets() {
			pending = pending[i:]
			break
		}
	}
	stack := &c.m.stack
	top, depth := stack.top, stack.depth
	for _, index := range pending {
		e := &entries[index]
		kept := int(e.effect.kept)
		depth = min(max(depth+int(e.effect.shift), kept), int(e.effect.limit))
		top += uint8(e.effect.shift)
		base := top - uint8(kept)
		stack.addrs[base], stack.addrs[base+1] = e.calls[0], e.calls[1]
		for i := inlineCalls; i < kept; i++ {
			stack.addrs[base+uint8(i)] = c.table.calls[int(e.moreCalls)+i-inlineCalls]
		}
	}
	stack.top, stack.depth = top, depth
}

// closeJournal counts the hits in the journal, and empties it.
func (c *memo) closeJournal() {
	c.catchUp()
	hits, touched, n := c.table.hits, c.table.touched, c.table.ntouched
	for _, index := range c.journal.entries[:c.journal.n] {
		h := hits[index]
		hits[index] = h + 1
		touched[n] = index
		if h == 0 {
			n++ // without a branch
		}
	}
	c.table.ntouched, c.journal.n, c.journal.applied = n, 0, 0
}
