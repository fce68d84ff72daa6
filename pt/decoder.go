package pt

import (
	"errors"
	"io"
	"math"
)

// A Decoder reads the packets of a trace. It starts at the first PSB, skips
// padding, merges runs of TNT8 packets and decompresses addresses. Where a
// merged run is split is unspecified; all else is the same however the input
// is cut into pieces.
//
// [Decoder.Next] and [Decoder.Read] may be mixed. A Decoder is not safe for
// concurrent use, and must not be copied.
type Decoder struct {
	options  options
	in       input
	state    State
	synced   bool   // the first PSB has been found
	skipped  int64  // see Skipped
	limit    int64  // the offset at or after which a piece ends
	vectorAt uint64 // the offset from which vector code is worth trying
	err      error  // io.EOF or an *Error, due once the queue is empty

	queue      [256]Packet // decoded for Next
	head, tail int         // queue[head:tail] is yet to be returned
}

// NewDecoder returns a Decoder of trace. It borrows trace, which must not
// change while it is decoded.
func NewDecoder(trace []byte, opts ...Option) *Decoder { return NewRing(trace, nil, opts...) }

// NewRing returns a Decoder of a trace that has wrapped around the end of a
// ring buffer: older, then newer. It borrows both.
func NewRing(older, newer []byte, opts ...Option) *Decoder {
	d := new(Decoder)
	for _, opt := range opts {
		opt(&d.options)
	}
	d.ResetRing(older, newer)
	return d
}

// NewReader returns a Decoder of what r holds, which takes constant memory. It
// reads ahead, but does not wait for r while it has packets to return.
func NewReader(r io.Reader, opts ...Option) *Decoder {
	d := NewDecoder(nil, opts...)
	d.ResetReader(r)
	return d
}

// Reset makes d decode another trace, with the same options.
func (d *Decoder) Reset(trace []byte) { d.ResetRing(trace, nil) }

// ResetRing is to [NewRing] what [Decoder.Reset] is to [NewDecoder].
func (d *Decoder) ResetRing(older, newer []byte) {
	d.in = input{buf: older, offset: d.options.offset, newer: newer, store: d.in.store}
	d.state, d.synced = d.options.state, d.options.resumed
	d.skipped, d.limit, d.err = 0, math.MaxInt64, nil
	d.vectorAt, d.head, d.tail = 0, 0, 0
}

// ResetReader is to [NewReader] what [Decoder.Reset] is to [NewDecoder].
func (d *Decoder) ResetReader(r io.Reader) {
	d.Reset(nil)
	d.in.r = r
}

// Next advances to the next packet. It reports false at the end of the trace
// and at an error, which [Decoder.Err] tells apart.
func (d *Decoder) Next() bool {
	d.head++
	return d.head <= d.tail || d.refill()
}

// refill stays out of line, so that Next is small enough to inline.
//
//go:noinline
func (d *Decoder) refill() bool {
	d.tail = d.fill(d.queue[:])
	d.head = min(d.tail, 1)
	return d.tail > 0
}

// Packet returns the packet that [Decoder.Next] last advanced to.
func (d *Decoder) Packet() Packet { return d.queue[uint(d.head-1)%uint(len(d.queue))] }

// Read decodes up to len(batch) packets into batch, and is the fastest way to
// decode. It may overwrite all of batch, and does not allocate.
//
// It returns packets or an error, never both: [io.EOF] at the end of the trace,
// or an [*Error], which it repeats until [Decoder.Resync] is called.
func (d *Decoder) Read(batch []Packet) (n int, err error) {
	if d.head < d.tail || len(batch) == 0 {
		n = copy(batch, d.queue[d.head:d.tail])
		d.head += n
		return n, nil
	}
	if n = d.fill(batch); n == 0 {
		return 0, d.err
	}
	return n, nil
}

// Err returns the [*Error] at which decoding stopped. It is nil at the end of
// the trace.
func (d *Decoder) Err() error {
	if _, failed := errors.AsType[*Error](d.err); !failed {
		return nil
	}
	return d.err
}

// Resync goes on after a truncated or malformed packet, at the next PSB. It
// returns the number of bytes skipped, from the error's offset on. If there is
// no PSB, it skips the rest of the trace and reports false.
//
// Without such an error it does nothing, and reports false.
func (d *Decoder) Resync() (skipped int64, ok bool) {
	if !errors.Is(d.err, ErrMalformed) && !errors.Is(d.err, ErrTruncated) {
		return 0, false
	}
	d.err = nil
	return d.sync()
}

// Skipped returns the number of bytes that were not decoded so far: those
// before the first PSB, and those that [Decoder.Resync] skipped.
func (d *Decoder) Skipped() int64 { return d.skipped }

// sync moves on to the next PSB.
func (d *Decoder) sync() (skipped int64, ok bool) {
	start := d.in.offset
	ok = d.in.skipToPSB()
	skipped = d.in.offset - start
	d.skipped += skipped
	d.state = State{}
	switch {
	case ok:
		d.synced = true
	case !d.synced && skipped > 0 && d.in.err == nil:
		d.err = &Error{start, ErrNoPSB}
	default:
		d.stop(ErrTruncated)
	}
	return skipped, ok
}

// stop records why the packet at hand cannot be decoded.
func (d *Decoder) stop(cause error) {
	switch {
	case errors.Is(cause, ErrMalformed):
		d.err = &Error{d.in.offset, cause}
	case d.in.err != nil:
		d.err = &Error{d.in.offset, d.in.err}
	case len(d.in.buf) > 0:
		d.err = &Error{d.in.offset, cause}
	default:
		d.err = io.EOF
	}
}

// fill decodes at least one packet into out, or else sets d.err.
func (d *Decoder) fill(out []Packet) int {
	if !d.synced && d.err == nil {
		d.sync()
	}
	for d.err == nil {
		if d.in.offset >= d.limit {
			d.err = io.EOF
			break
		}
		n, cause := d.decode(out)
		kept := d.options.hidden.remove(out[:n])
		if kept > 0 {
			return kept // the cause comes up again in the next call
		}
		if n == 0 && (errors.Is(cause, ErrMalformed) || !d.in.extend()) {
			d.stop(cause)
		}
	}
	return 0
}

// decode decodes the bytes at hand until out is full, or else returns the
// cause that stopped it.
func (d *Decoder) decode(out []Packet) (n int, cause error) {
	in, offset, pos := d.in.buf, uint64(d.in.offset), 0
	for n < len(out) {
		if d.state.Block == 0 {
			var packets, size int
			packets, size, d.state.LastIP = d.scan(out[n:], in[pos:], offset+uint64(pos), d.state.LastIP)
			if n, pos = n+packets, pos+size; n == len(out) {
				break
			}
		}
		p, size, err := d.state.Decode(in[pos:])
		if err != nil {
			cause = err
			break
		}
		if d.options.wire || p.Kind() != PAD {
			out[n] = p.at(offset + uint64(pos))
			n++
		}
		pos += size
	}
	d.in.consume(pos)
	return n, cause
}

// remove moves the packets that are not of these kinds to the front, and
// returns their number.
func (s kindSet) remove(packets []Packet) (n int) {
	if s == 0 {
		return len(packets)
	}
	for _, p := range packets {
		packets[n] = p
		if !s.has(p.Kind()) {
			n++
		}
	}
	return n
}
