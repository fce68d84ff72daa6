package flow

import (
	"iter"
	"runtime"
	"sync"

	"github.com/perfloom/perfloom/pt"
)

// Parallel splits a trace at its PSBs, calls work with a decoder for each piece
// on several goroutines, and yields what work returns in the order of the trace.
// Taken together, the pieces have exactly the steps that one [Decoder] has.
// [Options.Continue] does not apply.
//
// Work must have no effect but its result, because a piece is now and then
// decoded twice and the first result dropped. It must not keep or reset the
// decoder. Pieces are about 128 KiB long, if there are enough PSBs, and at most
// two results for each worker wait to be yielded.
func Parallel[T any](trace []byte, img *Image, opts Options, work func(*Decoder) T) iter.Seq[T] {
	return parallel(trace, img, opts, 128<<10, work)
}

func parallel[T any](trace []byte, img *Image, opts Options, size int, work func(*Decoder) T) iter.Seq[T] {
	opts.Continue = false
	if opts.Workers <= 0 {
		opts.Workers = runtime.GOMAXPROCS(0)
	}
	return func(yield func(T) bool) {
		workers := make([]worker[T], min(opts.Workers, len(trace)/size+1))
		for i := range workers {
			d := NewDecoder(trace, img, opts.share(len(workers)))
			skim := func() {
				for d.Next() {
				}
			}
			workers[i] = worker[T]{&d.m, &d.in, skim, func() T {
				defer skim() // in case work stops early
				return work(d)
			}}
		}
		inOrder(*workers[0].in, workers[0].m.checkpoint(0), len(trace), func(int) int { return size }, workers, yield)
	}
}

// A checkpoint is all that a machine carries from one packet to the next. From
// equal checkpoints, two machines put out the same.
type checkpoint struct {
	pos   int
	state state
	timer timer
	calls [stackDepth]uint64 // the youngest first
	depth int
	held  [maxHeld]heldPacket
}

func (m *machine) checkpoint(pos int) checkpoint {
	c := checkpoint{pos: pos, state: m.state, timer: m.timer, depth: m.stack.depth}
	for i := range c.depth {
		c.calls[i] = m.stack.at(uint8(i + 1))
	}
	copy(c.held[:], m.held)
	return c
}

func (m *machine) restore(c *checkpoint) {
	m.restart()
	m.load(&c.state)
	m.timer = c.timer
	for i := c.depth - 1; i >= 0; i-- {
		m.stack.push(c.calls[i])
	}
	for _, h := range c.held {
		if h.kind != 0 {
			m.held = append(m.held, h)
		}
	}
}

// guessAt returns a guess at the checkpoint for the PSB at pos. It has from c
// what a PSB+ need not restate.
func (c *checkpoint) guessAt(pos int) checkpoint {
	s := &c.state
	return checkpoint{pos: pos, timer: timer{ratio: c.timer.ratio}, state: state{
		space: s.space, nextSpace: s.space, mode: s.mode, nextMode: s.mode,
		flags: s.flags & (defers | interrupts), phase: disabled,
	}}
}

// A worker decodes pieces of a trace.
type worker[T any] struct {
	m    *machine
	in   *input
	skim func()   // decodes the input for nothing but the machine's state
	work func() T // decodes the input
}

// A piece is the part of a trace from start to end.
type piece[T any] struct {
	from       checkpoint // at or before start
	start, end int

	done        chan struct{} // closed when the rest is set
	first, last checkpoint    // at start and end
	result      T
}

func (w worker[T]) decode(in input, p *piece[T]) {
	defer close(p.done)
	w.m.restore(&p.from)
	*w.in = in
	if w.in.pos = p.from.pos; w.in.pos < p.start {
		w.in.stopAt(p.start)
		w.skim()
	}
	p.first = w.m.checkpoint(w.in.pos)
	w.m.result.reset()
	w.in.stopAt(p.end)
	p.result = w.work()
	p.last = w.m.checkpoint(w.in.pos)
}

// runUp is how far after a PSB a piece starts. By then a machine that began at
// the PSB has nearly always caught up with one that ran through it.
const runUp = 512

// inOrder decodes in from the checkpoint to end, and yields the results of its
// pieces. Size tells about how long each should be, given the bytes that are left.
// It returns the last checkpoint.
//
// Each piece starts from a guess. Its result counts only if it began at the very
// checkpoint at which the piece before it ended; if not, it is decoded again from
// there. So the results are those of one machine, whatever is in the trace.
func inOrder[T any](in input, at checkpoint, end int, size func(left int) int, workers []worker[T], yield func(T) bool) checkpoint {
	jobs := make(chan *piece[T], 2*len(workers))
	var wg sync.WaitGroup
	defer wg.Wait()
	defer close(jobs)
	for _, w := range workers {
		wg.Go(func() {
			for p := range jobs {
				w.decode(in, p)
			}
		})
	}
	submit := func(from checkpoint, start, end int) *piece[T] {
		p := &piece[T]{from: from, start: start, end: end, done: make(chan struct{})}
		jobs <- p
		return p
	}

	var queue []*piece[T]
	for from, start := at, min(at.pos, end); ; queue = queue[1:] {
		for len(queue) < cap(jobs) && start >= 0 {
			psb := nextPSB(in.trace[:end], start, size(end-start))
			if psb < 0 {
				queue, start = append(queue, submit(from, start, end)), -1
				break
			}
			queue = append(queue, submit(from, start, psb+runUp))
			from, start = at.guessAt(psb), psb+runUp
		}
		if len(queue) == 0 {
			return at
		}
		p := queue[0]
		if <-p.done; p.first != at {
			p = submit(at, p.start, p.end)
			<-p.done
		}
		if at = p.last; !yield(p.result) {
			return at
		}
	}
}

// nextPSB returns the position of the first PSB that is at least size bytes after
// start and leaves room for a piece, or -1.
func nextPSB(trace []byte, start, size int) int {
	if len(trace)-runUp-start <= size {
		return -1
	}
	if i := pt.IndexPSB(trace[start+size : len(trace)-runUp]); i >= 0 {
		return start + size + i
	}
	return -1
}
