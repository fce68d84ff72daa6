package flow

import (
	"math/bits"

	"github.com/perfloom/perfloom/pt"
)

// A memo counts the edges of a trace. It remembers what its machine does with
// each token in each state, and replays that when the two meet again. The
// machine remains the only judge of what packets mean.
type memo struct {
	m     machine
	in    input
	out   sink
	forms forms
	blind bool // what forms were made for

	table table
	tally tally
	limit int // on their size

	// While replaying, the machine's call stack is kept up but its state is not.
	state  uint32 // the id of the current state, or zero if only the machine has it
	loaded uint32 // the id of the machine's state

	missed  token
	free    *slot // where the missed token, or its answer, would be
	refused uint8
	tail    [2 * tokenWindow]byte
}

const (
	// maxTableBytes keeps ids within their fields.
	maxTableBytes = 1 << 29
	// maxSpan is few enough bytes that no entry's hits can overflow.
	maxSpan = 1 << 30
)

func newMemo(img *Image, opts Options) *memo {
	c := &memo{table: newTable(), tally: newTally()}
	// The table gets three quarters. It stops at half of that, since it may double.
	c.limit = min(opts.cacheBytes()/8*3, maxTableBytes)
	c.m.edgesOnly = true
	c.m.init(img, opts, opts.cacheBytes()/4)
	c.forms.adapt(&c.m)
	c.blind = c.m.blind()
	return c
}

// begin prepares for a trace.
func (c *memo) begin() {
	grown := c.m.code.version != c.m.code.img.version
	if replaced := c.m.begin(); replaced || grown && c.m.opts.FileIndex {
		c.forget()
	}
	if c.blind != c.m.blind() {
		c.forms.adapt(&c.m)
		c.blind = c.m.blind()
	}
}

func (c *memo) forget() {
	c.table, c.tally, c.state, c.loaded = newTable(), newTally(), 0, 0
}

// scan counts the edges of the input into out.
func (c *memo) scan(out sink) {
	c.out = out
	for start := c.in.pos; !c.in.done; {
		if c.in.pos >= 0 && c.replayable() {
			c.span(c.in.pos+min(c.in.end-c.in.pos, maxSpan), false)
		}
		c.takeOver()
		c.in.advance(&c.m)
		c.countEdges()
		if c.in.pos-start >= maxSpan {
			start = c.in.pos
			c.flush()
		}
	}
	c.flush()
	c.out = sink{}
}

// replayable reports whether the machine is where bytes fall into tokens.
func (c *memo) replayable() bool {
	return c.m.phase > skipping && c.m.block == 0
}

func (c *memo) flush() {
	c.tally.collect(&c.table)
	c.m.result.Edges += c.tally.drain(c.out)
}

// takeOver brings the machine up to date, so that it can be fed.
func (c *memo) takeOver() {
	if c.state != c.loaded {
		c.m.load(&c.table.states[c.state])
	}
	c.state, c.loaded = 0, 0
}

// makeRoom empties the memo if it is full. The machine must be up to date.
func (c *memo) makeRoom() {
	if c.table.size()+c.tally.size() > c.limit {
		c.flush()
		c.forget()
	}
}

// span goes through tokens up to end, and reports whether it got there. It stops
// early at a packet that only the machine can take. If single is set, each
// packet is a token of its own.
func (c *memo) span(end int, single bool) bool {
	in := &c.in
	for in.pos < end {
		if c.state == 0 {
			c.state = c.table.intern(&c.m.state)
			c.loaded = c.state
		}
		if c.replayTo(end, single) {
			break
		}
		switch t := c.missed; {
		case t.run > 0 && (t.size == 0 || !c.admit()):
			if !c.span(min(in.pos+max(t.run, t.size), end), true) {
				return false
			}
		case t.size == 0:
			return false
		default:
			if c.record(&t); !c.replayable() {
				return false
			}
		}
	}
	return true
}

// admit reports whether the missed token is worth an entry. Most runs of TNT
// packets that come once never come again, so it must have missed before. A few
// are let in regardless, lest two keep erasing each other's mark.
func (c *memo) admit() bool {
	mark := uint32(c.missed.hash() >> 8)
	if c.free.next == mark {
		return true
	}
	c.free.next = mark
	c.refused++
	return c.refused%16 == 0
}

// replayTo replays tokens, and reports whether it got to end. If not, the token
// that stopped it is in c.missed.
func (c *memo) replayTo(end int, single bool) bool {
	in := &c.in
	var cut uint64
	if single {
		cut = 1
	}
	n, ok := c.replay(in.trace[in.pos:], end-in.pos, cut)
	if in.pos += n; ok && in.pos < end {
		clear(c.tail[copy(c.tail[:], in.trace[in.pos:]):])
		n, ok = c.replay(c.tail[:], end-in.pos, cut)
		in.pos += n
	}
	return ok
}

// replay is the inner loop. It replays the tokens in the first end bytes of b,
// for as long as a whole window can be read, and returns how far it got and
// whether it met no token that it does not know. A cut of 1 makes runs empty.
func (c *memo) replay(b []byte, end int, cut uint64) (pos int, ok bool) {
	const ones = 0x0101010101010101
	t, stack := &c.table, &c.m.stack
	state := c.state
	for last := min(end-1, len(b)-tokenWindow); pos <= last; {
		window := (*[tokenWindow]byte)(b[pos : pos+tokenWindow])

		// The run ends at the first byte that is odd, or is escape.
		word := le.Uint64(window[:])
		x := word ^ escape*ones
		stops := (word | cut | (x-ones)&^x>>7) & ones
		n := bits.TrailingZeros64(stops) >> 3
		f := c.forms.plain[window[n]]
		if f.size == 0 {
			f = c.forms.irregular((*[pt.MaxPacketSize]byte)(window[n:]))
		}
		k := key{word & (stops - 1) &^ stops, le.Uint64(window[n+1:]) & f.mask, uint64(state)<<8 | uint64(f.head)}
		size := n + int(f.size)
		if f.size == 0 || pos+size > end {
			c.state, c.missed = state, token{run: n}
			return pos, false
		}

		s := &t.slots[k.hash()>>(t.shift&63)]
		e := &t.entries[s.entry]
		if e.key != k || e.ask != 0 {
			if s = c.resolve(k); s == nil {
				c.state, c.missed = state, token{k, n, size}
				return pos, false
			}
			e = &t.entries[s.entry]
		}
		pos, state = pos+size, s.next

		touched := t.touched[:len(t.touched)+1]
		touched[len(touched)-1] = s.entry
		t.touched = t.touched[:len(touched)-1+isZero(uint64(e.hits))]
		e.hits++

		top, kept := stack.top+uint8(e.effect.shift), e.effect.kept
		stack.top, stack.depth = top, min(max(stack.depth+int(e.effect.shift), int(kept)), int(e.effect.limit))
		top -= uint8(kept)
		stack.addrs[top], stack.addrs[top+1], stack.addrs[top+2] = e.calls[0], e.calls[1], e.calls[2]
		if kept > inlineCalls {
			c.pushRest(e)
		}
	}
	c.state = state
	return pos, true
}

// resolve finds the slot of the entry that applies to k with the present call
// stack, or returns nil.
func (c *memo) resolve(k key) *slot {
	for {
		s := c.table.find(k)
		if s.entry == 0 {
			c.free = s
			return nil
		}
		ask := c.table.entries[s.entry].ask
		if ask == 0 {
			return s
		}
		if int(ask) > c.m.stack.depth {
			c.free = c.table.find(key{tag: 1})
			return nil
		}
		k = answer(s.next, c.m.stack.at(ask))
	}
}

// pushRest puts the return addresses that e does not hold itself on the stack.
func (c *memo) pushRest(e *entry) {
	stack, words := &c.m.stack, c.table.lists[e.edges+uint32(e.nedges):]
	for n := uint8(e.effect.kept) - inlineCalls; n > 0; n-- {
		stack.addrs[stack.top-n] = uint64(words[0]) | uint64(words[1])<<32
		words = words[2:]
	}
}

// record has the machine take the token at the input, and remembers what it did.
func (c *memo) record(t *token) {
	m := &c.m
	c.takeOver()
	m.stack.mark()
	m.troubled = false
	end := c.in.pos + t.size
	for c.in.pos < end && c.replayable() {
		c.in.pos += m.consume(c.in.trace[c.in.pos:end], c.in.base+int64(c.in.pos), false)
	}
	if m.troubled {
		c.countEdges()
		return
	}
	e := entry{key: t.key, effect: m.stack.effect}
	for _, r := range m.stack.reads {
		s := c.table.find(e.key)
		id := s.next
		if s.entry == 0 {
			id = askID | uint32(len(c.table.entries))
			c.table.add(&entry{key: e.key, ask: r.place}, id)
		}
		e.key = answer(id, r.addr)
	}
	c.listEdges(&e)
	c.listCalls(&e)
	c.state = c.table.intern(&m.state)
	c.loaded = c.state
	c.table.add(&e, c.state)
	c.makeRoom()
}

// listEdges counts the edges that the machine has put out, and lists them for e.
func (c *memo) listEdges(e *entry) {
	lists := c.table.lists
	e.edges = uint32(len(lists))
	for _, edge := range c.m.edges {
		id := c.count(edge)
		at := &c.tally.edges[id].listed
		if *at >= e.edges && int(*at) < len(lists) && lists[*at]>>8 == id {
			lists[*at]++
			continue
		}
		*at, lists = uint32(len(lists)), append(doubled(lists), id<<8|1)
		e.nedges++
	}
	c.table.lists, c.m.edges = lists, c.m.edges[:0]
}

// listCalls notes in e the return addresses that the machine has left on the stack.
func (c *memo) listCalls(e *entry) {
	kept := uint8(e.effect.kept)
	for i := range kept {
		if addr := c.m.stack.at(kept - i); i < inlineCalls {
			e.calls[i] = addr
		} else {
			c.table.lists = append(c.table.lists, uint32(addr), uint32(addr>>32))
		}
	}
}

// countEdges counts the edges that the machine has put out.
func (c *memo) countEdges() {
	for _, edge := range c.m.edges {
		c.count(edge)
	}
	c.m.edges = c.m.edges[:0]
	c.makeRoom()
}

// count counts e once, and returns its id.
func (c *memo) count(e Edge) uint32 {
	id := *c.tally.find(e)
	if id == 0 {
		id = c.tally.insert(e, index(c.m.code.img, &c.m.opts, e))
	}
	c.tally.count(id)
	return id
}
