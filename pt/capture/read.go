//go:build linux

package capture

import (
	"context"
	"errors"
	"iter"
	"math/bits"

	"github.com/perfloom/perfloom/perf/perfdata"
	"github.com/perfloom/perfloom/perf/record"
	"github.com/perfloom/perfloom/uapi"
)

// A reader is the state of whoever reads a Capture.
type reader struct {
	// drain and note are made once, since each would allocate.
	drain iter.Seq2[record.Record, error]
	note  func(record.Record, error) bool
	err   error // the first that note saw

	holed   bool   // some trace may be missing
	stopped bool   // the kernel may have disabled the event, as it does at a full area
	time    uint64 // of the newest record

	preface int // how many of the records that describe the trace have been yielded
	piece   perfdata.Auxtrace
}

func (r *reader) init(s sampler) {
	r.drain = s.Drain()
	r.note = func(rec record.Record, err error) bool {
		if r.see(rec); r.err == nil {
			r.err = err
		}
		return true
	}
}

// see notes what a record, which may be nil, says of the trace.
func (r *reader) see(rec record.Record) {
	switch rec := rec.(type) {
	case nil:
		return
	case *record.Aux:
		r.stopped = r.stopped || rec.Flags&uapi.PERF_AUX_FLAG_TRUNCATED != 0
		r.holed = r.holed || rec.Flags&(uapi.PERF_AUX_FLAG_TRUNCATED|uapi.PERF_AUX_FLAG_PARTIAL) != 0
	case *record.Lost: // perhaps one of the above
		r.stopped, r.holed = true, true
	}
	r.time = max(r.time, rec.Common().Time)
}

// read appends an area's new bytes, and returns their offset.
func (c *Capture) read(a *area, dst []byte) (out []byte, offset uint64, err error) {
	if out, offset, err = a.append(dst); err != nil {
		return dst, 0, err
	}
	n := len(out) - len(dst)
	// A start that finds no room at all stops the event without a record.
	full := !c.info.Snapshot && n >= c.size-1
	c.reader.stopped = c.reader.stopped || full
	// One whole lap of a snapshot area looks like any number of them.
	c.reader.holed = c.reader.holed || full || n == c.size || offset != a.next
	a.next = offset + uint64(n)
	return out, offset, nil
}

// pause readies the areas for reading. The hardware says where it is in a snapshot area only when it stops.
func (c *Capture) pause() error {
	if !c.info.Snapshot {
		return nil
	}
	c.reader.stopped = true
	return c.ifEnabled(sampler.Disable)
}

// resume goes on tracing after the areas have been read.
func (c *Capture) resume() error {
	if !c.reader.stopped {
		return nil
	}
	c.reader.stopped = false
	return c.ifEnabled(sampler.Enable)
}

// discardRecords empties the rings, and notes what their records say of the trace.
func (c *Capture) discardRecords() error {
	r := &c.reader
	r.err = nil
	r.drain(r.note)
	return r.err
}

// Append appends the trace that is new since the last call. It is for a target
// of one thread, and discards the records. Call Disable first to get all that
// has run. It does not allocate if dst has room.
//
// whole is false if the area filled up or was overwritten, or the hardware left
// something out. The bytes do not join the earlier or the later ones then, so
// restart the decoder; a larger AuxSize is the cure.
func (c *Capture) Append(dst []byte) (trace []byte, whole bool, err error) {
	if len(c.areas) != 1 {
		return dst, false, errors.New("read the trace: there is one for each CPU; trace a single thread, or use Records")
	}
	trace = dst
	if err = c.pause(); err == nil {
		err = c.discardRecords()
	}
	if err == nil {
		trace, _, err = c.read(&c.areas[0], dst)
	}
	if resumeErr := c.resume(); err == nil {
		err = resumeErr
	}
	whole, c.reader.holed = err == nil && !c.reader.holed, false
	return trace, whole, err
}

// Reset discards the unread trace and records, and starts Lost from zero. Later
// bytes do not join the earlier ones, so restart the decoder too.
func (c *Capture) Reset() error {
	err := errors.Join(c.pause(), c.discardRecords())
	for i := range c.areas {
		var readErr error
		c.reader.piece.Data, _, readErr = c.read(&c.areas[i], c.reader.piece.Data[:0])
		err = errors.Join(err, readErr)
	}
	c.reader.holed = false
	return errors.Join(err, c.sampler.Reset(), c.resume())
}

// Records is like [perf.Sampler.Records], and adds what perf adds to a file: at
// first a [perfdata.AuxtraceInfo] and a [perfdata.TimeConv], and then the trace
// in [perfdata.Auxtrace] records. A record and its Data are valid until the next step.
//
// When an area fills up, a [record.Aux] has the flag TRUNCATED, and tracing
// resumes once the area has been read. Snapshot areas are read only when the
// target has gone, or by Drain.
func (c *Capture) Records(ctx context.Context) iter.Seq2[record.Record, error] {
	return func(yield func(record.Record, error) bool) {
		if !c.yieldPreface(yield) {
			return
		}
		var last error
		for rec, err := range c.sampler.Records(ctx) {
			if last = err; !c.pass(rec, err, yield) {
				return
			}
		}
		if last == nil {
			c.yieldAreas(anyCPU, yield)
		}
	}
}

// Drain is like Records, but yields only what there is now. After Disable that
// is everything. With AuxSnapshot it takes a snapshot: it pauses tracing, and
// yields what is new in each area since the last one.
func (c *Capture) Drain() iter.Seq2[record.Record, error] {
	return func(yield func(record.Record, error) bool) {
		if !c.yieldPreface(yield) {
			return
		}
		if err := c.pause(); err != nil {
			yield(nil, err)
			return
		}
		for rec, err := range c.reader.drain {
			if !c.pass(rec, err, yield) {
				_ = c.resume() // there is nobody left to tell, and the next call will fail alike
				return
			}
		}
		c.yieldAreas(anyCPU, yield)
	}
}

func (c *Capture) yieldPreface(yield func(record.Record, error) bool) bool {
	for r := &c.reader; r.preface < 2; {
		var rec record.Record = new(c.clock)
		if r.preface++; r.preface == 1 {
			rec = c.info.Info()
		}
		if !yield(rec, nil) {
			return false
		}
	}
	return true
}

const anyCPU = -1

// pass yields a record of the sampler, and then the trace that it tells of.
func (c *Capture) pass(rec record.Record, err error, yield func(record.Record, error) bool) bool {
	c.reader.see(rec)
	aux, isAux := rec.(*record.Aux)
	cpu := anyCPU
	if isAux && !c.reader.stopped {
		cpu = aux.CPU
	}
	if !yield(rec, err) {
		return false
	}
	return c.info.Snapshot || err != nil || !isAux && !c.reader.stopped || c.yieldAreas(cpu, yield)
}

// yieldAreas yields the new trace of a CPU's area, or of all.
func (c *Capture) yieldAreas(cpu int, yield func(record.Record, error) bool) (more bool) {
	more = true
	for i := 0; i < len(c.areas) && more; i++ {
		a, piece := &c.areas[i], &c.reader.piece
		if cpu != anyCPU && a.cpu != anyCPU && a.cpu != cpu {
			continue
		}
		data, offset, err := c.read(a, piece.Data[:0])
		*piece = perfdata.Auxtrace{Offset: offset, Reference: c.tsc(), Index: i, TID: a.tid, CPU: a.cpu, Data: data}
		if err != nil {
			yield(nil, err)
			return false
		}
		more = len(data) == 0 || yield(piece, nil)
	}
	if err := c.resume(); err != nil && more {
		more = yield(nil, err)
	}
	return more
}

// tsc returns the TSC of the newest record. A TSC packet lacks the top byte, which decoders take from this.
func (c *Capture) tsc() uint64 {
	k := &c.clock
	if !k.HasZero || k.Mult == 0 || c.reader.time == 0 {
		return 0
	}
	hi, lo := bits.Mul64(c.reader.time-k.Zero, 1<<k.Shift)
	tsc, _ := bits.Div64(hi%k.Mult, lo, k.Mult)
	return tsc
}
