//go:build linux

package perf

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"math"
	"os"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/perfloom/perfloom/internal/ring"
	"github.com/perfloom/perfloom/perf/internal/kind"
	"github.com/perfloom/perfloom/perf/record"
	"github.com/perfloom/perfloom/uapi"
)

// A reader is the state of whoever ranges over a sampler's records.
//
// A CPU stamps a record a little before it publishes it, so a record may still
// turn up that is older than one already seen on another CPU. The reader notes
// the newest time that it has seen, and releases the records up to that time
// only once it has read every ring again, a grace period later.
type reader struct {
	busy    atomic.Bool
	codec   *record.Codec
	carrier int
	queue   ring.Queue
	err     error // to be yielded next

	grace    time.Duration
	mark     uint64    // the newest time seen
	markedAt time.Time // and when

	alive int  // the first descriptor whose tasks may be alive
	gone  bool // they are all gone, and the rings have been read since

	// For lostInRings, under the sampler's lock.
	counts   record.Counts
	countBuf []byte
}

func (r *reader) init(s *Sampler, carrier int) {
	r.codec, r.carrier, r.grace = s.newCodec(), carrier, s.opts.MaxDelay/2
	r.countBuf = make([]byte, readSize(len(s.events)))
	if !s.opts.Unordered {
		r.queue.Time = r.codec.Time
	}
}

var (
	errBusy         = errors.New("read records: another loop is reading this sampler")
	errOverwrite    = errors.New("read records: the rings are overwritten; use Snapshot")
	errNotOverwrite = errors.New("take a snapshot: the sampler was opened without Overwrite")
	errClosed       = fmt.Errorf("read records: %w", os.ErrClosed)
)

// Records yields records as they come, in time order unless Unordered is set.
// Waiting for them blocks no thread. A record and its slices are valid until
// the next step; [record.Clone] keeps one. A later loop carries on where this
// one stops.
//
// The sequence ends once a task target and all that it follows have exited and
// every record has been yielded. It also ends, with ctx.Err() or
// [os.ErrClosed], when ctx ends or the sampler is closed. After any other
// error, which means that some records were unreadable, it goes on.
func (s *Sampler) Records(ctx context.Context) iter.Seq2[record.Record, error] {
	return func(yield func(record.Record, error) bool) {
		if err := s.claim(false); err != nil {
			yield(nil, err)
			return
		}
		defer s.reader.busy.Store(false)
		defer context.AfterFunc(ctx, s.poller.interrupt)()
		for s.emit(ctx, yield) {
			if s.reader.gone {
				s.emitLastLoss(yield)
				return
			}
			if err := s.poller.wait(ctx, s.nextLook(), s.look); err != nil && !s.done.Load() {
				yield(nil, err)
				return
			}
		}
	}
}

// Drain is like Records, but yields only what has been written so far, and
// neither waits nor allocates. After Disable that is everything. While events
// run on other CPUs, a record older than the last yielded may still follow.
func (s *Sampler) Drain() iter.Seq2[record.Record, error] {
	return func(yield func(record.Record, error) bool) { s.drain(false, yield) }
}

// Snapshot yields what the rings of an Overwrite sampler hold now, oldest
// first, and leaves it there. The rings are paused for some milliseconds, and
// what comes meanwhile counts as lost. With Processes, it starts with made-up
// records of the target as it is now.
func (s *Sampler) Snapshot() iter.Seq2[record.Record, error] {
	return func(yield func(record.Record, error) bool) { s.drain(true, yield) }
}

func (s *Sampler) drain(snapshot bool, yield func(record.Record, error) bool) {
	if err := s.claim(snapshot); err != nil {
		yield(nil, err)
		return
	}
	r := &s.reader
	defer r.busy.Store(false)
	if snapshot {
		r.queue.Clear()
		r.err = s.do("take a snapshot", s.readPaused)
	} else if err := s.do("read records", s.readRings); err != nil {
		r.err = errors.Join(r.err, err) // the last loop may have ended before it could yield one
	}
	r.queue.Release(math.MaxUint64)
	s.emit(context.Background(), yield)
}

// claim makes the caller the reader.
func (s *Sampler) claim(snapshot bool) error {
	switch {
	case snapshot && !s.opts.Overwrite:
		return errNotOverwrite
	case !snapshot && s.opts.Overwrite:
		return errOverwrite
	case !s.reader.busy.CompareAndSwap(false, true):
		return errBusy
	}
	return nil
}

// emit yields the released records, and reports whether the caller wants more.
func (s *Sampler) emit(ctx context.Context, yield func(record.Record, error) bool) bool {
	for r := &s.reader; ; {
		var rec record.Record
		var err error
		switch {
		case s.done.Load():
			yield(nil, errClosed)
			return false
		case ctx.Err() != nil:
			yield(nil, ctx.Err())
			return false
		case r.err != nil:
			err, r.err = r.err, nil
		case r.queue.Ready():
			rec, err = s.decode(r.queue.Pop())
		default:
			return true
		}
		if !yield(rec, err) {
			return false
		}
	}
}

func (s *Sampler) decode(raw []byte) (record.Record, error) {
	rec, err := s.reader.codec.Decode(raw)
	if err != nil {
		return nil, err
	}
	switch rec := rec.(type) {
	case *record.Sample:
		// A clock's samples go on reporting the period that it was opened with.
		if period := s.period.Load(); period != 0 && rec.Event >= 0 && (rec.Fields&uapi.PERF_SAMPLE_PERIOD == 0 || kind.IsClock(s.events[rec.Event])) {
			rec.Period = period
		}
	case *record.Lost:
		s.lostRecords.Add(rec.Count)
	case *record.LostSamples:
		s.lostSamples.Add(rec.Count)
	}
	return rec, nil
}

// emitLastLoss tells of the losses that the kernel no longer will.
func (s *Sampler) emitLastLoss(yield func(record.Record, error) bool) {
	lost := &record.Lost{Header: record.Header{Event: s.reader.carrier}}
	lost.Time, lost.PID, lost.TID, lost.CPU = s.reader.queue.Newest(), none, none, none
	err := s.do("count lost records", func() error {
		all, err := s.lostInRings()
		if err == nil {
			lost.ID, lost.Count = s.fds[0].ID, all-s.lostRecords.Swap(all)
		}
		return err
	})
	if err != nil {
		yield(nil, err)
	} else if lost.Count > 0 {
		yield(lost, nil)
	}
}

// merging reports whether records have to wait for older ones.
func (s *Sampler) merging() bool { return !s.opts.Unordered && len(s.buffers) > 1 }

// nextLook returns when to read the rings even if the kernel has not asked for it.
func (s *Sampler) nextLook() time.Time {
	r, now := &s.reader, time.Now()
	if due := r.markedAt.Add(r.grace); due.After(now) {
		return due
	}
	return now.Add(r.grace)
}

// look reads the rings, and reports whether there is anything to yield.
func (s *Sampler) look() bool {
	r := &s.reader
	r.err = s.do("read records", func() error {
		// Records remain after the hang-up, so the rings are read after this.
		r.gone = s.targetGone()
		now := time.Now()
		err := s.readRings()
		switch backlog := r.queue.Size(); {
		case r.gone || !s.merging() || slices.ContainsFunc(s.aux, (*AuxArea).pressing):
			r.queue.Release(math.MaxUint64)
		case now.Sub(r.markedAt) >= r.grace || backlog/len(s.buffers)/maxBacklog > s.opts.RingSize:
			r.queue.Release(r.mark)
			r.mark, r.markedAt = r.queue.Newest(), time.Now()
		}
		return err
	})
	return r.gone || r.err != nil || r.queue.Ready()
}

// maxBacklog is how many times the size of the rings may pile up before the
// grace period is cut short.
const maxBacklog = 4

// targetGone reports whether every task has exited. The kernel wakes pollers
// only once for that, so it asks rather than relies on having been woken.
func (s *Sampler) targetGone() bool {
	r := &s.reader
	for ; s.scope.isTask() && r.alive < len(s.fds); r.alive++ {
		state := [1]unix.PollFd{{Fd: int32(s.fds[r.alive].FD)}}
		if _, err := unix.Poll(state[:], 0); err != nil || state[0].Revents&unix.POLLHUP == 0 {
			return false
		}
	}
	return s.scope.isTask()
}

func (s *Sampler) readRings() error {
	q := &s.reader.queue
	err := q.Write(s.existing)
	s.existing = nil
	for _, b := range s.buffers {
		if ringErr := q.Read(b.ring); ringErr != nil {
			err = errors.Join(err, fmt.Errorf("CPU %d: %w", b.CPU, ringErr))
		}
	}
	return err
}

func (s *Sampler) readPaused() (err error) {
	q := &s.reader.queue
	if s.census != nil {
		existing, censusErr := s.census.append(nil)
		err = errors.Join(censusErr, q.Write(existing))
	}
	for _, b := range s.buffers {
		err = errors.Join(err, pauseOutput(b.FD, true))
	}
	// A pause does not wait for a record that is being written, over the oldest.
	// Writers run with preemption off, which is what this barrier waits out.
	if s.enabled {
		_, _, _ = unix.Syscall(unix.SYS_MEMBARRIER, membarrierGlobal, 0, 0) // where it is missing, that record can be torn
	}
	for _, b := range s.buffers {
		err = errors.Join(err, q.ReadBackward(b.ring), pauseOutput(b.FD, false))
	}
	return err
}

// membarrierGlobal is MEMBARRIER_CMD_GLOBAL.
const membarrierGlobal = 1
