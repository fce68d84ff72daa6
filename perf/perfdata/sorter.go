package perfdata

import (
	"encoding/binary"
	"math"
	"slices"

	"github.com/perfloom/perfloom/perf/internal/wire"
	"github.com/perfloom/perfloom/perf/record"
)

// A sorter holds records back until no older one can come.
//
// A recorder copies each ring in turn, so a recording is made of long runs that
// are in order already. The sorter copies records into chunks as they come, and
// merges the runs. A record is safe to release once two rounds have ended since
// it came, and with it all that are no newer.
type sorter struct {
	window int
	used   int // by chunks and runs

	runs   runHeap
	open   run // being added to; not yet in runs
	last   uint64
	serial uint64
	chunk  *chunk // being filled

	spareRuns   []*run
	spareChunks []*chunk

	newest   uint64 // time of all the records so far
	previous uint64 // newest, at the end of the last round
	safe     uint64 // newest, at the end of the round before

	released uint64 // the newest time so far
	late     int
}

// A chunk holds entries: a time, a file offset and a record each.
type chunk struct {
	buf  []byte
	runs int // that are not used up
}

const (
	entryPrefix = 16
	chunkSize   = 2 * (record.MaxSize + 1)
	runSize     = 80 // a run and the pointers to it
)

// A run is a stretch of a chunk whose times do not fall.
type run struct {
	time     uint64 // of the entry at pos
	serial   uint64 // orders runs as they came
	chunk    *chunk
	pos, end int
}

// hold takes a record in, unless it has no time to be sorted by.
func (s *sorter) hold(raw []byte, offset int64, codec *record.Codec) bool {
	time, ok := codec.Time(raw)
	if !ok || time == 0 || time == math.MaxUint64 {
		if t, _ := record.Peek(raw); t == wire.TypeFinishedRound {
			s.safe, s.previous = s.previous, s.newest
			s.closeRun()
		}
		return false
	}
	if s.chunk == nil || len(s.chunk.buf)+entryPrefix+len(raw) > chunkSize {
		s.nextChunk()
	}
	c := s.chunk
	if s.open.chunk == nil || time < s.last {
		s.closeRun()
		s.serial++
		s.open = run{time: time, serial: s.serial, chunk: c, pos: len(c.buf)}
		s.used += runSize
		c.runs++
	}
	c.buf = binary.NativeEndian.AppendUint64(c.buf, time)
	c.buf = binary.NativeEndian.AppendUint64(c.buf, uint64(offset))
	c.buf = append(c.buf, raw...)
	s.last, s.newest = time, max(s.newest, time)
	return true
}

func (s *sorter) closeRun() {
	if s.open.chunk != nil {
		s.open.end = len(s.open.chunk.buf)
		r := reuse(&s.spareRuns)
		*r, s.runs = s.open, append(s.runs, r)
		s.runs.up()
		s.open = run{}
	}
}

func (s *sorter) nextChunk() {
	s.closeRun()
	full := s.chunk
	s.chunk = reuse(&s.spareChunks)
	s.chunk.buf = slices.Grow(s.chunk.buf[:0], chunkSize)
	s.used += chunkSize
	if full != nil {
		s.recycle(full)
	}
}

// reuse takes a spare value, or makes one.
func reuse[T any](spare *[]*T) *T {
	n := len(*spare)
	if n == 0 {
		return new(T)
	}
	v := (*spare)[n-1]
	*spare = (*spare)[:n-1]
	return v
}

func (s *sorter) recycle(c *chunk) {
	if c.runs == 0 && c != s.chunk {
		s.spareChunks = append(s.spareChunks, c)
		s.used -= chunkSize
	}
}

// ready reports whether a record should be released now.
func (s *sorter) ready(atEnd bool) bool {
	if atEnd || s.used > s.window {
		s.closeRun()
		return len(s.runs) > 0
	}
	return len(s.runs) > 0 && s.runs[0].time <= s.safe
}

// pop releases the oldest record. It stays valid until the next hold.
func (s *sorter) pop() (raw []byte, offset int64) {
	r := s.runs[0]
	if r.time < s.released {
		s.late++
	}
	s.released = max(s.released, r.time)

	entry := r.chunk.buf[r.pos:]
	_, size := record.Peek(entry[entryPrefix:])
	if r.pos += entryPrefix + size; r.pos < r.end {
		r.time = binary.NativeEndian.Uint64(entry[entryPrefix+size:])
	} else {
		r.chunk.runs--
		s.recycle(r.chunk)
		s.used -= runSize
		s.spareRuns = append(s.spareRuns, r)
		last := len(s.runs) - 1
		s.runs[0], s.runs = s.runs[last], s.runs[:last]
	}
	s.runs.down()
	return entry[entryPrefix:][:size], int64(binary.NativeEndian.Uint64(entry[8:]))
}

// A runHeap is a binary heap with the run of the oldest record first. It is
// sifted for every record, which through container/heap costs more than decoding.
type runHeap []*run

func (a *run) before(b *run) bool { return a.time < b.time || a.time == b.time && a.serial < b.serial }

// up restores the heap after a run was appended.
func (h runHeap) up() {
	for i := len(h) - 1; i > 0 && h[i].before(h[(i-1)/2]); i = (i - 1) / 2 {
		h[i], h[(i-1)/2] = h[(i-1)/2], h[i]
	}
}

// down restores the heap after its first run has changed.
func (h runHeap) down() {
	if len(h) < 2 {
		return
	}
	first, i := h[0], 0
	for child := 1; child < len(h); i, child = child, 2*child+1 {
		if child+1 < len(h) && h[child+1].before(h[child]) {
			child++
		}
		if !h[child].before(first) {
			break
		}
		h[i] = h[child]
	}
	h[i] = first
}
