package flow

import "math/bits"

// A journal puts off what replayed entries do to the call stack. Without return
// compression nearly all of that is never needed, because a PSB empties the
// stack before anything asks.
type journal struct {
	entries [journalSize]uint32
	n       uint
	closed  bool // some entry asks, so the stack is kept up to date instead
}

const journalSize = 1 << 13

// reach is how many bytes the inner loop reads to cut a token.
const reach = 8 + window

// known replays t, which is at the input, and then what it can of b. It reports
// whether it knew t.
func (c *memo) known(b []byte, t *token) bool {
	if c.state == 0 {
		c.state = c.table.intern(&c.m.state)
		c.loaded = c.state
	}
	if c.journal.n > journalSize*3/4 {
		c.catchUp()
	}
	// No token is empty, so the journal has room for all that start in b.
	start := c.in.pos
	b = b[:start+min(len(b)-start, journalSize-int(c.journal.n))]
	c.replay(b, key{t.text, c.state}, start+t.size)
	return c.in.pos != start
}

// replay is the inner loop of coverage. It replays the token at the input, given
// its key and its end, and as many more as it can cut from b and find.
//
// Two chains of loads run side by side, and set its pace: from one token's bytes
// to the next token's, and from one state's slot to the next state's.
func (c *memo) replay(b []byte, k key, end int) {
	stack := &c.m.stack
	for i := home(k.text, k.state); ; {
		s := c.table.slots[i&c.table.mask]
		e := &c.table.entries[s.entry]
		// One branch covers a miss, a collision and an entry that asks.
		if uint64(e.state^k.state|s.next&asks)|(e.run^k.run)|(e.head^k.head) != 0 {
			switch {
			case s.entry == 0:
				return
			case e.state != k.state || e.text != k.text:
				i++
			case int(e.edges) > stack.depth:
				return // The machine will report the gap.
			default:
				k = key{text{run: stack.at(uint8(e.edges))}, s.next}
				i = home(k.text, k.state)
			}
			continue
		}

		c.table.hit(e, s.entry)
		if c.journal.closed {
			stack.move(e.effect)
			c.table.putCalls(e, stack)
		} else {
			c.journal.entries[c.journal.n%journalSize] = s.entry
			c.journal.n++
		}
		c.in.pos, c.state, k.state = end, s.next, s.next
		if end < 0 || end > len(b)-reach { // The first never holds, but spares bounds checks.
			return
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
}

// catchUp brings the call stack up to date, and empties the journal.
func (c *memo) catchUp() {
	entries, pending := c.table.entries, c.journal.entries[:c.journal.n]
	for i := len(pending) - 1; i > 0; i-- {
		if entries[pending[i]].effect.forgets() {
			pending = pending[i:]
			break
		}
	}
	for _, i := range pending {
		c.m.stack.move(entries[i].effect)
		c.table.putCalls(&entries[i], &c.m.stack)
	}
	c.journal.n = 0
}
