package flow

import "math/bits"

// A journal lists the entries that have been replayed, for their effects on the
// call stack. Most of those are never needed, because a PSB empties the stack
// before anything asks.
type journal struct {
	entries [journalSize]uint32
	n       uint
	applied uint // how many of them the call stack has seen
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
	b = b[:min(len(b), start+journalSize-int(c.journal.n))]
	for at := (cursor{pos: start, size: t.size, key: key{t.text, c.state}}); ; {
		c.replay(b, &at)
		if at.pos != c.in.pos {
			c.in.pos, c.state = at.pos, at.key.state
		}
		if at.ask.entry == 0 {
			break
		}
		c.catchUp()
		place := c.table.entries[at.ask.entry].edges
		if int(place) > c.m.stack.depth {
			break
		}
		at.key = key{text{run: c.m.stack.at(uint8(place))}, at.ask.next}
	}
	return c.in.pos != start
}

// A cursor is at a token.
type cursor struct {
	pos, size int
	key       key
	ask       slot // of its entry, if that asks; else the entry is zero
}

// reach is how many bytes the inner loop reads to cut a token.
const reach = 8 + window

// replay is the inner loop of coverage. It replays the token at the
// cursor, and as many more as it can cut from b and find. It leaves the cursor
// with the position and state at which it stopped, and for an entry that asks,
// the size too.
//
// Two chains of loads run side by side, and set its pace: from one token's bytes
// to the next token's, and from one state's slot to the next state's.
func (c *memo) replay(b []byte, at *cursor) {
	k, end := at.key, at.pos+at.size
	at.ask = slot{}
	for i := home(k.text, k.state); ; {
		s := c.table.slots[i&c.table.mask]
		e := &c.table.entries[s.entry]
		if e.state != k.state || e.run != k.run || e.head != k.head {
			if i++; s.entry != 0 {
				continue
			}
			break
		}
		if s.next&asks != 0 {
			at.ask = s
			break
		}
		c.table.hit(e, s.entry)
		c.journal.entries[c.journal.n%journalSize] = s.entry
		c.journal.n++
		at.pos, k.state = end, s.next
		if end < 0 || end > len(b)-reach {
			break
		}

		// This is forms.cut without its checks. What they would catch, such as an
		// escape that passes for part of the run, gives a text that is in no entry.
		w := (*[window]byte)(b[end:][:window])
		word := le.Uint64(w[:])
		if word == 0 {
			end += 8
			w = (*[window]byte)(b[end:][:window])
			word = le.Uint64(w[:])
		}
		shift := bits.TrailingZeros64(word&ones|lastRun) & 0x38
		opcode := byte(word >> shift)
		k.text = text{word & c.forms.runMask[shift/8], le.Uint64(w[shift/8:]) & c.forms.quickMask[opcode]}
		end += shift/8 + int(c.forms.quickSize[opcode])
		i = home(k.text, k.state)
	}
	at.size, at.key.state = end-at.pos, k.state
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
		stack.addrs[base], stack.addrs[base+1], stack.addrs[base+2] = e.calls[0], e.calls[1], e.calls[2]
		for i := inlineCalls; i < kept; i++ {
			stack.addrs[base+uint8(i)] = c.table.calls[int(e.moreCalls)+i-inlineCalls]
		}
	}
	stack.top, stack.depth = top, depth
}

// closeJournal empties the journal.
func (c *memo) closeJournal() {
	c.catchUp()
	c.journal.n, c.journal.applied = 0, 0
}
