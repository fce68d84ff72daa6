package flow

// A memo counts the edges of a trace. It remembers what its machine does with
// each token in each state, and replays that when the two meet again. The
// machine remains the only judge of what packets mean.
type memo struct {
	m     machine
	in    input
	out   sink
	forms forms
	blind bool // what forms were made for

	table   table
	tally   tally
	journal journal
	limit   int // on their size

	// While replaying, the machine falls behind.
	state  uint32 // the id of the current state, or zero if only the machine has it
	loaded uint32 // the id of the machine's state
}

const (
	// maxTableBytes keeps ids within their fields.
	maxTableBytes = 1 << 29
	// maxSpan is few enough bytes that no entry's hits can overflow.
	maxSpan = 1 << 30
)

func newMemo(img *Image, opts Options) *memo {
	c := &memo{table: newTable()}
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
	c.table, c.tally, c.state, c.loaded = newTable(), tally{}, 0, 0
}

// scan counts the edges of the input into out.
func (c *memo) scan(out sink) {
	c.out = out
	for start := c.in.pos; !c.in.done; {
		if c.in.pos >= 0 {
			c.span(c.in.pos + min(c.in.end-c.in.pos, maxSpan))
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
	c.catchUp()
	c.m.result.Edges += c.tally.drain(&c.table, c.out)
}

// takeOver brings the machine up to date, so that it can be fed.
func (c *memo) takeOver() {
	c.catchUp()
	if c.state != c.loaded {
		c.m.load(&c.table.states.keys[c.state-1])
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

// span goes through tokens until it passes end, or comes to a packet that only
// the machine can take.
func (c *memo) span(end int) {
	in := &c.in
	for in.pos < end && c.replayable() {
		t := c.forms.cut(in.trace[in.pos:end])
		switch {
		case t.size == 0:
			return
		case t.size == t.nrun && t.text == text{}:
			in.pos += t.size // padding
		case c.known(in.trace[:end], &t):
		case t.nrun < minSplit || c.admit(&t):
			c.record(&t)
		default:
			c.split(&t)
		}
	}
}

// minSplit is the shortest run that has to earn its entry.
const minSplit = 4

// admit reports whether an unknown token is worth an entry. Most long runs that
// come once never come again, so it must have missed before.
func (c *memo) admit(t *token) bool {
	if t.run>>(8*(minSplit-1)) == 0 {
		return true // the rest is padding
	}
	return c.table.missed.again(hashWords(t.run+uint64(c.state)<<56, t.head+uint64(c.state)*odd), c.limit/16)
}

// split goes through a token packet by packet. There are few distinct packets,
// so these are nearly always known.
func (c *memo) split(t *token) {
	for run := t.run; t.size > 0; run >>= 8 {
		one := token{text: text{head: run & 0xff}, size: 1}
		if t.nrun == 0 {
			one = token{text: text{head: t.head}, size: t.size}
		}
		t.nrun, t.size = t.nrun-1, t.size-one.size
		switch {
		case one.head == 0:
			c.in.pos += one.size
		case !c.known(nil, &one):
			c.record(&one)
		}
	}
}

// record has the machine take the token at the input, and remembers what it did.
func (c *memo) record(t *token) {
	m, in, k := &c.m, &c.in, key{t.text, c.state}
	c.takeOver()
	m.stack.mark()
	m.troubled = false
	for end := in.pos + t.size; in.pos < end && c.replayable(); {
		if in.trace[in.pos] == 0 {
			in.pos++
		} else {
			in.pos += m.consume(in.trace[in.pos:], in.base+int64(in.pos), in.more)
		}
	}
	if m.troubled {
		c.countEdges()
		return
	}
	for _, r := range m.stack.reads {
		c.journal.closed = true
		s := *c.table.find(k)
		if s.entry == 0 {
			s.next = asks | uint32(len(c.table.entries))
			c.table.add(k, s.next).edges = uint32(r.place)
		}
		k = key{text{run: r.addr}, s.next}
	}
	c.state = c.table.intern(&m.state)
	c.loaded = c.state
	e := c.table.add(k, c.state)
	c.listEdges(e)
	c.listCalls(e)
	c.table.hit(e, uint32(len(c.table.entries)-1))
	c.makeRoom()
}

// listEdges notes in e the edges that the machine has put out.
func (c *memo) listEdges(e *entry) {
	lists := c.table.lists
	e.edges, e.total = uint32(len(lists)), uint8(len(c.m.edges))
	for _, edge := range c.m.edges {
		place := c.tally.place(edge, &c.m)
		known := &c.tally.edges[place]
		if at := known.listed; at >= e.edges && int(at) < len(lists) && lists[at].place() == place {
			lists[at].edge++
			continue
		}
		known.listed, lists = uint32(len(lists)), append(doubled(lists), listing{known.index, place<<8 | 1})
		e.nedges++
	}
	c.table.lists, c.m.edges = lists, c.m.edges[:0]
}

// listCalls notes in e what the machine has done to the call stack.
func (c *memo) listCalls(e *entry) {
	e.effect, e.moreCalls = c.m.stack.effect, uint32(len(c.table.calls))
	kept := uint8(e.effect.kept)
	for i := range kept {
		if addr := c.m.stack.at(kept - i); i < inlineCalls {
			e.calls[i] = addr
		} else {
			c.table.calls = append(c.table.calls, addr)
		}
	}
}

// countEdges counts the edges that the machine has put out.
func (c *memo) countEdges() {
	for _, edge := range c.m.edges {
		place := c.tally.place(edge, &c.m)
		c.out.add(edge, c.tally.edges[place].index, 1)
	}
	c.m.result.Edges += uint64(len(c.m.edges))
	c.m.edges = c.m.edges[:0]
	c.makeRoom()
}
