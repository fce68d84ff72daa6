package recording

import (
	"iter"
	"math"

	"github.com/perfloom/perfloom/perf/record"
	"github.com/perfloom/perfloom/pt"
	"github.com/perfloom/perfloom/pt/flow"
)

// A Trace is a part of a [Stream] in which one thread ran in one address space.
//
// Streams are cut where user code starts. So the kernel's code around a context
// switch or an exec counts for the trace before.
type Trace struct {
	CPU      int // -1 if the stream is a thread's
	PID, TID int // -1 if no record tells
	Comm     string
	// Space has the mappings of the process, for naming addresses. It includes
	// those that the process made later, if they replaced nothing.
	Space record.Space
	Data  []byte // the Recording's; valid until its next Add or Reset
	// Continues says that Data carries on from the trace before, and needs no
	// PSB. If not, restart the decoder.
	Continues bool
	Lost      bool // trace is known to be missing after it
}

// Traces yields each stream in turn, as one or more traces. Before it yields one,
// it changes [Recording.Image] to hold that trace's code. Decode them in order,
// with the options of [Recording.FlowOptions].
func (r *Recording) Traces() iter.Seq[Trace] {
	return func(yield func(Trace) bool) {
		for span := range r.Spans() {
			for _, t := range span.Traces {
				if !yield(t) {
					return
				}
			}
		}
	}
}

// A Span is as many consecutive traces of a stream as have one address space.
// They can be decoded in one go, which several cores can share.
type Span struct {
	Traces []Trace // at least one
	Data   []byte  // that of all the traces
	// Whole says that the span is all of its stream. It needs no
	// [flow.Options.Continue] then, and so suits [flow.Parallel].
	Whole bool
}

// Spans is like [Recording.Traces], but does not stop where only the thread changes.
func (r *Recording) Spans() iter.Seq[Span] {
	return func(yield func(Span) bool) {
		for s := range r.Streams() {
			c := cutter{r: r, stream: s, chunks: r.history.chunksOf(s)}
			for span := range c.spans {
				r.code.show(span.Traces[0].Space, r.history.tracker.Kernel())
				if !yield(span) {
					return
				}
			}
		}
	}
}

// A cutter finds out, along a stream, who runs what.
type cutter struct {
	r      *Recording
	stream Stream
	chunks []chunk // from the one that holds the current byte on
	moment uint64  // it is at least this late
}

// A context is what tells one trace from the next.
type context struct {
	thread
	space record.Space
}

func (c *cutter) spans(yield func(Span) bool) {
	var traces []Trace
	start, end := 0, 0
	for t := range c.traces {
		if len(traces) > 0 && t.Space != traces[0].Space {
			if !yield(Span{Traces: traces, Data: c.stream.Data[start:end:end]}) {
				return
			}
			traces, start = nil, end
		}
		traces, end = append(traces, t), end+len(t.Data)
	}
	yield(Span{Traces: traces, Data: c.stream.Data[start:], Whole: start == 0})
}

func (c *cutter) traces(yield func(Trace) bool) {
	var current context
	var t Trace
	start, known := 0, false
	begin := func(ctx context) {
		current, known = ctx, true
		t = Trace{CPU: c.stream.CPU, PID: ctx.pid, TID: ctx.tid, Space: ctx.space, Continues: start > 0}
		t.Comm = c.r.history.name(ctx.thread, c.moment)
	}
	for e := range userEntries(c.stream.Data, c.r.clock()) {
		ctx := c.contextAt(e)
		if known && ctx == current {
			continue
		}
		if known {
			if t.Data = c.stream.Data[start:e.offset:e.offset]; !yield(t) {
				return
			}
			start = e.offset
		}
		begin(ctx)
	}
	if !known {
		begin(c.contextAt(entry{}))
	}
	t.Data, t.Lost = c.stream.Data[start:], c.stream.Lost
	yield(t)
}

// contextAt returns the context of an entry. Entries must come in order.
func (c *cutter) contextAt(e entry) context {
	h := &c.r.history
	// The AUX records on either side bound the moment, and the trace's clock refines it.
	for len(c.chunks) > 0 && c.chunks[0].end <= c.stream.Offset+uint64(e.offset) {
		c.moment, c.chunks = max(c.moment, c.chunks[0].moment), c.chunks[1:]
	}
	holder := chunk{moment: math.MaxUint64}
	if len(c.chunks) > 0 {
		holder = c.chunks[0]
	}
	ns, timed := c.r.Time(e.tsc)
	if timed = timed && h.timed; timed {
		c.moment = max(c.moment, min(ns, holder.moment))
	}
	t := c.threadAt(holder, timed)
	if pid, ok := h.pids[t.tid]; t.pid < 0 && ok {
		t.pid = pid
	} else if t.pid < 0 {
		t.pid = t.tid
	}
	return context{t, c.spaceAt(h.epochs[t.pid], e.ip, holder.moment)}
}

// threadAt returns the running thread, whose pid may be unknown.
func (c *cutter) threadAt(holder chunk, timed bool) thread {
	turns := c.r.history.turns[c.stream.CPU]
	switch {
	case c.stream.CPU < 0:
	// An event that follows tasks ends a chunk at every switch, which needs no clock.
	case holder.tid > 0 && (c.stream.TID >= 0 || !timed || len(turns) == 0):
		return holder.thread
	case len(turns) > 0:
		return turns[latest(turns, c.moment, func(t turn) uint64 { return t.start })].thread
	}
	return thread{-1, c.stream.TID}
}

// maxLookahead bounds how many epochs are searched for an address.
const maxLookahead = 8

// spaceAt returns the address space in which ip is entered, no later than limit.
// Without MTC packets the clock lags, and an address that only a later epoch has
// shows by how much.
func (c *cutter) spaceAt(epochs []epoch, ip, limit uint64) record.Space {
	if len(epochs) == 0 {
		return record.Space{}
	}
	epochs = epochs[latest(epochs, c.moment, func(e epoch) uint64 { return e.start }):]
	for i, e := range epochs[:min(len(epochs), maxLookahead)] {
		if i > 0 && e.start > limit {
			break
		}
		if e.space.Find(ip) != nil {
			if i > 0 {
				c.moment = e.start
			}
			return e.space
		}
	}
	return epochs[0].space
}

// An entry is a packet at which user code starts or resumes.
type entry struct {
	offset  int
	ip, tsc uint64
}

// userEntries yields the places in a stream at which the context can have changed.
func userEntries(data []byte, clock flow.Clock) iter.Seq[entry] {
	return func(yield func(entry) bool) {
		d := pt.NewDecoder(data, pt.Only(pt.TIP, pt.TIPPGE, pt.TIPPGD, pt.FUP, pt.OVF, pt.TSC, pt.TMA, pt.MTC))
		for more := true; more; _, more = d.Resync() {
			// CYC packets are left out. MTC is fine enough to tell the sides of a context switch apart.
			inUser, timer := false, flow.NewTimer(clock)
			for d.Next() {
				p := d.Packet()
				timer.Update(p)
				ip, ok := p.IP()
				switch kind := p.Kind(); {
				case kind == pt.TIPPGD || kind == pt.OVF || ok && int64(ip) < 0:
					inUser = false
				case ok && (!inUser || kind == pt.TIPPGE):
					if inUser = true; !yield(entry{int(p.Offset()), ip, timer.Now()}) {
						return
					}
				}
			}
			if d.Err() == nil {
				return
			}
		}
	}
}
