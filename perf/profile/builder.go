package profile

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/perfloom/perfloom/perf/event"
	"github.com/perfloom/perfloom/perf/record"
	"github.com/perfloom/perfloom/perf/symbol"
)

// Options says how to build profiles. The zero value works.
type Options struct {
	// Symbols says where names come from, and bounds the memory for them.
	Symbols symbol.Options
	// NoSymbols leaves the addresses unnamed, for a server to name by build id.
	NoSymbols bool
	// MaxBytes roughly bounds the memory of one profile. Zero means 256 MiB,
	// which holds about 300,000 distinct stacks. See [Profile.Overflow].
	MaxBytes int64
}

// A Builder sums live records into one profile after another. It is not safe
// for concurrent use.
//
// It names each address when it first sees it, while the process and its files
// are likely to exist, so [Builder.Add] now and then takes as long as reading a
// binary. The sampler's rings must be large enough to cover that.
type Builder struct {
	opts     Options
	columns  columns
	resolver *symbol.Resolver
	tracker  record.Tracker
	sweeper  sweeper
	// kernel is the kernel's own mapping as it was announced. The tracker would
	// cut it around the modules, and its offset is no offset in a file.
	kernel record.Mapping
	// recording is set for a file. Its names wait for its build ids, which may come last.
	recording *recording

	draft    *draft
	deferred map[int]*deferredSamples // by thread
	stack    []*location              // scratch
}

// deferredSamples are those of one thread that wait for the user half of their stacks.
type deferredSamples struct {
	cookie  uint64
	samples []sample
}

// A sample is a record.Sample in the terms of a draft.
type sample struct {
	origin
	column int
	period uint64
	stack  []*location
	onlyIP bool // its whole stack is deferred, and will repeat the address that it has
}

// NewBuilder returns a Builder for the records of a sampler with these events.
// The sampler must report processes and their mappings, in time order.
func NewBuilder(events []event.Event, opts Options) *Builder {
	opts.MaxBytes = cmp.Or(max(opts.MaxBytes, 0), 256<<20)
	b := &Builder{
		opts:     opts,
		columns:  newColumns(events),
		kernel:   record.Mapping{Start: 1 << 63, End: 1<<64 - 1, Path: kernelPath},
		deferred: map[int]*deferredSamples{},
	}
	symbols := opts.Symbols
	symbols.Warn = func(err error) {
		if b.draft.warn(err); opts.Symbols.Warn != nil {
			opts.Symbols.Warn(err)
		}
	}
	b.resolver = symbol.NewResolver(symbols)
	b.draft = newDraft(b.columns, opts.MaxBytes, time.Now())
	return b
}

// Add takes a record of any type, and keeps no reference to it.
func (b *Builder) Add(rec record.Record) {
	switch r := rec.(type) {
	case *record.Sample:
		b.addSample(r)
	case *record.CallchainDeferred:
		b.join(r)
	case *record.Exit:
		b.release(r.TID, nil)
	case *record.Lost:
		b.draft.lost += r.Count
	case *record.LostSamples:
		if r.Time == 0 { // no kernel's record, but perf's total at the end
			b.draft.lostInAll += r.Count
		} else {
			b.draft.Lost += r.Count
		}
	case *record.Mmap:
		b.noteKernel(&r.Header, r.Addr, r.Size, r.Offset, r.Path, nil)
	case *record.Mmap2:
		b.noteKernel(&r.Header, r.Addr, r.Size, r.Offset, r.Path, r.BuildID)
	case *record.Cgroup:
		b.sweeper.cgroups = append(b.sweeper.cgroups, r.CgroupID)
	}
	b.tracker.Update(rec)
}

const kernelPath = "[kernel.kallsyms]"

func (b *Builder) noteKernel(h *record.Header, addr, size, offset uint64, path string, buildID []byte) {
	if h.Mode() == record.ModeKernel && strings.HasPrefix(path, kernelPath) {
		b.kernel = record.Mapping{Start: addr, End: max(addr, addr+size), Offset: offset, Path: path, BuildID: fmt.Sprintf("%x", buildID)}
	}
}

func (b *Builder) addSample(r *record.Sample) {
	column, ok := b.columns.of(r.Event)
	if !ok {
		b.draft.strays++
		return
	}
	b.draft.see(r.Time)
	s := sample{
		origin: origin{
			pid: r.PID, tid: r.TID, cgroupID: r.Cgroup,
			process: b.tracker.Comm(r.PID, r.PID), thread: b.tracker.Comm(r.PID, r.TID), cgroup: b.tracker.Cgroup(r.Cgroup),
		},
		column: column, period: r.Period,
	}
	if r.PID == 0 && s.process == "" && r.Mode() == record.ModeKernel {
		s.process, s.thread = "swapper", "swapper" // the idle task, which no record announces
	}
	b.stack = b.stack[:0]
	var last record.Mode
	for mode, addr := range r.Frames() {
		b.push(r.PID, mode, addr, len(b.stack) > 0 && mode == last)
		last = mode
	}
	s.stack = b.stack

	cookie, deferred := r.Deferred()
	if !deferred {
		b.draft.add(s)
		return
	}
	s.onlyIP = r.Mode() == record.ModeUser
	b.wait(s, cookie)
}

// push appends a frame to the scratch stack. A return address steps back into its call.
func (b *Builder) push(pid int, mode record.Mode, addr uint64, returns bool) {
	if returns && addr == 0 {
		return // how a chain of frame pointers ends
	}
	if returns {
		addr--
	}
	m := b.tracker.Find(pid, mode, addr)
	if mode == record.ModeKernel && (m == nil || strings.HasPrefix(m.Path, kernelPath)) {
		m = &b.kernel
	}
	if mode == record.ModeKernel {
		pid = -1
	}
	l, isNew := b.draft.location(pid, m, addr)
	if isNew && b.recording == nil {
		b.name(l)
	}
	b.stack = append(b.stack, l)
}

func (b *Builder) wait(s sample, cookie uint64) {
	if d := b.deferred[s.tid]; d != nil && d.cookie != cookie {
		b.release(s.tid, nil)
	}
	if !b.draft.charge(s.waitingCost()) {
		b.draft.add(s)
		return
	}
	if b.deferred[s.tid] == nil {
		b.deferred[s.tid] = &deferredSamples{cookie: cookie}
	}
	s.stack = append([]*location(nil), s.stack...)
	b.deferred[s.tid].samples = append(b.deferred[s.tid].samples, s)
}

func (s sample) waitingCost() int { return 256 + 8*len(s.stack) }

func (b *Builder) join(r *record.CallchainDeferred) {
	if d := b.deferred[r.TID]; d == nil || d.cookie != r.Cookie {
		return
	}
	b.stack = b.stack[:0]
	user := record.Sample{Callchain: r.Callchain}
	for _, addr := range user.Frames() {
		b.push(r.PID, record.ModeUser, addr, len(b.stack) > 0)
	}
	b.release(r.TID, b.stack)
}

// release adds the samples that a thread has waiting, with the callers that they waited for, if any.
func (b *Builder) release(tid int, callers []*location) {
	d := b.deferred[tid]
	if d == nil {
		return
	}
	delete(b.deferred, tid)
	for _, s := range d.samples {
		b.draft.room += int64(s.waitingCost())
		if s.onlyIP && len(callers) > 0 {
			s.stack = nil
		}
		s.stack = append(s.stack, callers...)
		b.draft.add(s)
	}
}

// Take returns the profile of the records since the last call, and starts the
// next. What the Builder knows of processes and files carries over. A sample
// that still waits for a deferred callchain goes in without it.
func (b *Builder) Take() *Profile {
	for tid := range b.deferred {
		b.release(tid, nil)
	}
	now := time.Now()
	p := b.draft.finish()
	p.TimeNanos, p.DurationNanos = b.draft.start.UnixNano(), int64(now.Sub(b.draft.start))
	if b.recording == nil {
		b.sweeper.sweep(&b.tracker, b.opts.Symbols.Roots, b.draft)
	}
	b.draft = newDraft(b.columns, b.opts.MaxBytes, now)
	clear(b.stack[:cap(b.stack)])
	return p
}
