//go:build linux

package perf

import (
	"errors"
	"fmt"
	"math"
	"sync/atomic"
	"time"

	"github.com/perfloom/perfloom/perf/event"
	"github.com/perfloom/perfloom/perf/internal/kind"
	"github.com/perfloom/perfloom/perf/record"
	"github.com/perfloom/perfloom/uapi"
)

// A Sampler yields the records of some events on a target. One goroutine at a
// time may range over Records, Drain or Snapshot; the other methods are safe to
// call meanwhile, from anywhere.
type Sampler struct {
	*set
	opts    SampleOptions
	buffers []buffer
	aux     []*AuxArea
	poller  *poller
	census  *census // nil without SampleOptions.Processes
	reader  reader

	// These are guarded by mu.
	enabled  bool
	existing []byte // made-up records that the reader has yet to take
	lostBase uint64

	done        atomic.Bool   // Close has been called
	period      atomic.Uint64 // if it has been changed
	lostRecords atomic.Uint64 // as told by the records yielded so far
	lostSamples atomic.Uint64 // by the hardware, likewise
}

// Sample opens events on a target and starts to sample them. With no events it
// gives side-band records alone. If it fails, it leaves nothing open; a refusal
// by the kernel is an [*OpenError].
//
// Where the first event cannot bring the side-band records, Events ends with a
// dummy that does. A record's Event field is an index into Events.
func Sample(t Target, opts SampleOptions, events ...event.Event) (*Sampler, error) {
	if err := opts.complete(); err != nil {
		return nil, fmt.Errorf("sample: %w", err)
	}
	// The kernel maps no ring for tasks that share an event across CPUs.
	if t != nil && t.scope().inherits() && !t.scope().perCPU {
		t = t.OnCPUs()
	}
	p, err := newPlan(t, opts.Roots)
	if err != nil {
		return nil, err
	}
	defer p.close()
	events, carrier, err := opts.samplingEvents(p, events)
	if err != nil {
		return nil, fmt.Errorf("sample: %w", err)
	}

	s := &Sampler{opts: opts}
	if s.set, err = p.open(setConfig{userFallback: opts.UserFallback, optional: uapi.PERF_FORMAT_LOST}, events); err != nil {
		return nil, err
	}
	s.reader.init(s, carrier)
	if opts.Processes {
		s.census = newCensus(p, s, carrier)
	}
	if err = s.mapBuffers(p); err == nil {
		s.poller, err = newPoller(s.buffers)
	}
	if err == nil && !opts.Disabled {
		err = s.Enable()
	}
	if lacksDescriptors(err) {
		err = outOfDescriptors(err, len(s.fds)+2) // with the poller's, and one to read procfs
	}
	if err != nil {
		return nil, abandon(s, err)
	}
	return s, nil
}

// newCodec returns a codec for the set's records.
func (s *set) newCodec() *record.Codec {
	codec := new(record.Codec)
	for i := range s.events {
		codec.Add(&s.events[i].Attr)
	}
	for _, d := range s.fds {
		codec.Bind(d.Event, d.ID)
	}
	return codec
}

// Enable starts or resumes the events, side-band included. It also restarts an
// event that the kernel has stopped because its AUX area was full.
func (s *Sampler) Enable() error {
	return s.do("enable events", func() (err error) {
		if err := s.enable(); err != nil {
			return err
		}
		// The events first, so that no change falls between the two. The lock
		// keeps the reader from getting ahead of the made-up records.
		if s.census != nil && !s.enabled && !s.opts.Overwrite {
			s.existing, err = s.census.append(s.existing[:0])
		}
		s.enabled = true
		return err
	})
}

// Disable pauses the events, side-band included. What they have written stays
// to be read.
func (s *Sampler) Disable() error {
	return s.do("disable events", func() error {
		s.enabled = false
		return s.disable()
	})
}

// Reset starts the events' counts and Lost from zero. Unread records stay.
func (s *Sampler) Reset() error {
	if err := s.set.Reset(); err != nil {
		return err
	}
	return s.do("reset events", func() (err error) {
		s.lostBase, err = s.lostInRings()
		s.lostBase += s.lostSamples.Load()
		return err
	})
}

// Lost returns how many records did not fit in a ring, or were dropped by the
// hardware, since the last Reset. Before Linux 6.0 it knows only of losses
// that a yielded record has told of.
func (s *Sampler) Lost() (n uint64, err error) {
	err = s.do("count lost records", func() (err error) {
		n, err = s.lostInRings()
		n += s.lostSamples.Load() - s.lostBase
		return err
	})
	return n, err
}

// lostInRings asks the descriptors, since a record tells of a loss only once
// the ring has room again and something else is to be written.
func (s *Sampler) lostInRings() (n uint64, err error) {
	r := &s.reader
	for _, d := range s.fds {
		format := s.events[d.Event].Attr.ReadFormat
		if format&uapi.PERF_FORMAT_LOST == 0 {
			continue
		}
		size, err := readCounts(d.FD, r.countBuf)
		if err == nil && size > 0 {
			err = r.counts.Decode(format, r.countBuf[:size])
		}
		if err != nil {
			return 0, err
		}
		for _, c := range r.counts.Values {
			if c.ID == d.ID {
				n += c.Lost
			}
		}
	}
	return max(n, s.lostRecords.Load()), nil
}

// SetPeriod changes the period of events that were opened with one.
//
// Drain first: samples of software events that are read later are all given the
// new period. The kernel does not pass the change on to threads and children
// that have already inherited the events.
func (s *Sampler) SetPeriod(period uint64) error { return s.setRate("set the period", false, period) }

// SetFrequency is like SetPeriod for events that were opened with a frequency.
func (s *Sampler) SetFrequency(hertz uint64) error {
	return s.setRate("set the frequency", true, hertz)
}

func (s *Sampler) setRate(what string, frequency bool, n uint64) error {
	if n == 0 || n > math.MaxInt64 {
		return fmt.Errorf("%s to %d: it must be from 1 to 2^63-1", what, n)
	}
	sampled := func(ev event.Event) bool { return ev.Attr.SamplePeriod != 0 && !kind.IsDummy(ev) }
	for _, ev := range s.events {
		if sampled(ev) && (ev.Attr.Flags.Freq() != frequency || ignoresPeriod(ev)) {
			return fmt.Errorf("%s of %s: it was opened without one", what, ev.Name)
		}
	}
	period := n
	if frequency {
		period = max(uint64(time.Second)/n, 1) // the kernel has turned a clock's frequency into a period
	}
	err := s.each(what, func(d Descriptor) error {
		switch ev := s.events[d.Event]; {
		case !sampled(ev):
			return nil
		case kind.IsClock(ev):
			return ioctlPointer(d.FD, uapi.PERF_EVENT_IOC_PERIOD, &period)
		}
		return ioctlPointer(d.FD, uapi.PERF_EVENT_IOC_PERIOD, &n)
	})
	if err == nil {
		s.period.Store(period)
	}
	return err
}

// Close ends any wait for records, unmaps the rings and closes the descriptors.
// Unread records are discarded. Further calls to it do nothing, and those to
// other methods fail with [os.ErrClosed].
func (s *Sampler) Close() error {
	s.done.Store(true)
	err := s.poller.close() // first, as it waits for a reader, who may be waiting for the lock
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, b := range s.buffers {
		err = errors.Join(err, b.unmap())
	}
	s.buffers, s.closed = nil, true
	return errors.Join(err, s.closeFrom(0))
}
