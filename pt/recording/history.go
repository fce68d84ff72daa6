package recording

import (
	"sort"

	"github.com/perfloom/perfloom/perf/record"
	"github.com/perfloom/perfloom/uapi"
)

// A history keeps what the kernel's records say, so that it can be asked about
// any moment afterwards. A moment is a record's time or, if records have none,
// its number.
type history struct {
	timed   bool
	now     uint64
	tracker record.Tracker

	epochs   map[int][]epoch              // by pid
	pids     map[int]int                  // by tid
	names    map[int][]naming             // by tid
	turns    map[int][]turn               // by CPU
	idle     map[int]uint64               // by CPU: since when it has run no traced thread
	chunks   map[place][]chunk            // by AUX area
	mappings map[string][]*record.Mapping // by path
}

// An epoch is a time in which a process only gained code. Its last address space
// serves for all of it, so the trace need not be matched to each mmap.
type epoch struct {
	start uint64
	space record.Space
}

type naming struct {
	start uint64
	name  string
}

type thread struct {
	pid, tid int
}

// A turn is a thread's time on a CPU.
type turn struct {
	start uint64
	thread
}

// A place names an AUX area by its CPU or, if that is -1, by its thread.
type place struct {
	cpu, tid int
}

// A chunk is what an AUX record says: the bytes up to end were written by then.
// The kernel writes one whenever a traced thread leaves its CPU, among other times.
type chunk struct {
	end, moment uint64
	thread      // tid 0 if the record does not say
	truncated   bool
}

// latest returns the index of the last element that starts no later than moment,
// or 0 if none does.
func latest[T any](list []T, moment uint64, start func(T) uint64) int {
	return max(sort.Search(len(list), func(i int) bool { return start(list[i]) > moment })-1, 0)
}

func (h *history) reset() {
	turns, pids, names := h.turns, h.pids, h.names
	h.epochs, h.pids, h.names, h.turns = map[int][]epoch{}, map[int]int{}, map[int][]naming{}, map[int][]turn{}
	h.chunks, h.mappings = map[place][]chunk{}, map[string][]*record.Mapping{}
	if h.idle == nil {
		h.idle = map[int]uint64{}
	}
	for pid := range h.tracker.Processes() {
		h.epochs[pid] = []epoch{{space: h.tracker.Space(pid)}}
		for m := range h.tracker.Space(pid).All() {
			h.mappings[m.Path] = append(h.mappings[m.Path], m)
		}
	}
	for tid, pid := range pids {
		if list := names[tid]; h.tracker.Alive(pid) {
			h.pids[tid], h.names[tid] = pid, list[max(len(list)-1, 0):]
		}
	}
	for cpu, list := range turns {
		h.turns[cpu] = []turn{list[len(list)-1]}
	}
}

func (h *history) add(rec record.Record) {
	head := rec.Common()
	if h.timed {
		h.now = max(h.now, head.Time)
	} else {
		h.now++
	}
	self := thread{head.PID, head.TID}
	switch rec := rec.(type) {
	case *record.Mmap:
		h.mmap(rec, thread{rec.PID, rec.TID}, rec.Addr)
	case *record.Mmap2:
		h.mmap(rec, thread{rec.PID, rec.TID}, rec.Addr)
	case *record.Comm:
		h.task(rec, thread{rec.PID, rec.TID}, rec.Exec())
	case *record.Fork:
		h.task(rec, thread{rec.PID, rec.TID}, rec.PID == rec.TID)
	case *record.Exit:
		h.tracker.Update(rec)
	case *record.Aux:
		c := chunk{rec.Offset + rec.Size, h.now, self, rec.Flags&uapi.PERF_AUX_FLAG_TRUNCATED != 0}
		h.addChunk(place{-1, head.TID}, c)
		if head.Fields&uapi.PERF_SAMPLE_CPU != 0 {
			h.addChunk(place{head.CPU, -1}, c)
		}
	case *record.ItraceStart:
		h.switchIn(head, thread{rec.PID, rec.TID})
	case *record.Switch:
		if rec.Out() {
			h.idle[head.CPU] = h.now
		} else {
			h.switchIn(head, self)
		}
	case *record.SwitchCPUWide:
		if rec.Out() {
			self = thread{rec.OtherPID, rec.OtherTID}
		}
		h.switchIn(head, self)
	}
}

// mmap applies a mapping, which starts an epoch if it replaces other code.
func (h *history) mmap(rec record.Record, t thread, addr uint64) {
	if rec.Common().Misc&uapi.PERF_RECORD_MISC_MMAP_DATA != 0 {
		return
	}
	before := h.tracker.Space(t.pid)
	h.tracker.Update(rec)
	after := h.tracker.Space(t.pid)
	m := after.Find(addr)
	if after == before || m == nil {
		return
	}
	h.pids[t.tid], h.mappings[m.Path] = t.pid, append(h.mappings[m.Path], m)
	replaces := false
	for old := range before.Overlapping(m.Start, m.End) {
		if replaces = old.Path != m.Path || old.Inode != m.Inode || old.Start-old.Offset != m.Start-m.Offset; replaces {
			break
		}
	}
	h.setSpace(t.pid, replaces)
}

// task applies a record that names a thread, and may give its process other code.
func (h *history) task(rec record.Record, t thread, newSpace bool) {
	h.tracker.Update(rec)
	h.pids[t.tid] = t.pid
	h.names[t.tid] = append(h.names[t.tid], naming{h.now, h.tracker.Comm(t.pid, t.tid)})
	if newSpace {
		h.setSpace(t.pid, true)
	}
}

func (h *history) setSpace(pid int, newEpoch bool) {
	list := h.epochs[pid]
	if n := len(list); n == 0 || newEpoch && list[n-1].space != (record.Space{}) {
		list = append(list, epoch{start: h.now})
	}
	list[len(list)-1].space = h.tracker.Space(pid)
	h.epochs[pid] = list
}

// addChunk keeps the chunks of a place in order. A thread's go back and forth if
// the areas are by CPU, but then nothing asks for them.
func (h *history) addChunk(p place, c chunk) {
	if list := h.chunks[p]; len(list) == 0 || c.end >= list[len(list)-1].end {
		h.chunks[p] = append(list, c)
	}
}

// chunksOf returns the chunks of a stream's area, from the last one before the
// stream to the first one that reaches its end.
func (h *history) chunksOf(s Stream) []chunk {
	p := place{-1, s.TID}
	if s.CPU >= 0 {
		p = place{s.CPU, -1}
	}
	list, end := h.chunks[p], func(c chunk) uint64 { return c.end }
	return list[latest(list, s.Offset, end):min(latest(list, s.end(), end)+2, len(list))]
}

// switchIn starts a turn. The kernel turns tracing on before it writes the record
// of a switch in, so the turn is taken to start when the last one ended.
func (h *history) switchIn(head *record.Header, t thread) {
	if t.pid >= 0 {
		h.pids[t.tid] = t.pid
	}
	if head.Fields&uapi.PERF_SAMPLE_CPU == 0 {
		return
	}
	start, wasIdle := h.idle[head.CPU]
	if delete(h.idle, head.CPU); !wasIdle {
		start = h.now
	}
	if list := h.turns[head.CPU]; len(list) == 0 || list[len(list)-1].thread != t {
		h.turns[head.CPU] = append(list, turn{start, t})
	}
}

// name returns what a thread was called at a moment.
func (h *history) name(t thread, moment uint64) string {
	list := h.names[t.tid]
	if len(list) == 0 {
		list = h.names[t.pid]
	}
	if len(list) == 0 {
		return ""
	}
	return list[latest(list, moment, func(n naming) uint64 { return n.start })].name
}
