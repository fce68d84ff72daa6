package perfdata

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"iter"
	"os"

	"github.com/perfloom/perfloom/perf/internal/wire"
	"github.com/perfloom/perfloom/perf/record"
)

// An Order is the order in which a [Reader] yields records.
type Order uint8

const (
	// FileOrder is the order in which records were written. A recorder copies
	// one CPU's records after another's, so their times go back and forth.
	FileOrder Order = iota
	// TimeOrder is the order that a [record.Tracker] needs. Records of equal time
	// keep their order, and those without a time come as soon as they are read.
	TimeOrder
)

// ReadOptions configure a [Reader]. The zero value reads in file order.
type ReadOptions struct {
	Order Order
	// Window bounds the memory in which records wait for TimeOrder, in bytes.
	// Zero means 64 MiB. It fills only if the recording has rounds of more than
	// half that size, or none; see [Reader.Late].
	Window int
}

// A Reader reads one recording. It is not safe for concurrent use.
type Reader struct {
	metadata
	frames *framer
	sorter *sorter // nil in file order
	tools  toolRecords
	offset int64
	end    error // what follows the last record, once that is known
	file   *os.File
}

// Open opens the recording in a file or FIFO. Close the Reader when done.
func Open(path string, o ReadOptions) (*Reader, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	var r *Reader
	if info, statErr := f.Stat(); statErr == nil && info.IsDir() {
		err = errDirectory
	} else {
		r, err = NewReader(f, o)
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("%s: %w", path, err), f.Close())
	}
	r.file = f
	return r, nil
}

// NewReader reads the recording that starts at the current position of in. It
// waits for the first record, to learn the events.
//
// The file format has its features, and with them the names of its events, at
// the end. If in is an [io.ReaderAt] and an [io.Seeker] that works, they are read
// first. Otherwise they are known only after the last record.
func NewReader(in io.Reader, o ReadOptions) (*Reader, error) {
	if o.Order > TimeOrder || o.Window < 0 {
		return nil, fmt.Errorf("perfdata: bad options %+v", o)
	}
	r := new(Reader)
	var err error
	if r.frames, err = newFramer(in, &r.metadata); err != nil {
		return nil, err
	}
	if o.Order == TimeOrder {
		r.sorter = &sorter{window: cmp.Or(o.Window, 64<<20)}
	}
	return r, nil
}

// Close closes the file, if [Open] opened one. Reading then fails.
func (r *Reader) Close() error {
	f := r.file
	r.file, r.sorter, r.end = nil, nil, os.ErrClosed
	if f == nil {
		return nil
	}
	return f.Close()
}

// Events returns the recording's events, of which there is at least one. A
// record's Event indexes them, unless it is -1. A pipe may add to them later,
// though perf record never does. The slice is the Reader's.
func (r *Reader) Events() []Event { return r.events }

// Features returns what the recording says of itself and of its machine. Reading
// may add to it, as a pipe's build ids come among its records.
func (r *Reader) Features() *Features { return &r.features }

// Pipe reports whether the recording has the format of a pipe.
func (r *Reader) Pipe() bool { return r.frames.header == nil }

// Offset returns where the latest record starts in the recording, or where the
// compressed record that completed it does.
func (r *Reader) Offset() int64 { return r.offset }

// Late returns how many records have come, in [TimeOrder], after one of a later
// time. That happens if the window is too small or the recorder's rounds were wrong.
func (r *Reader) Late() int {
	if r.sorter == nil {
		return 0
	}
	return r.sorter.late
}

// Next returns the next record, or [io.EOF] at the end. The record and its slices
// are valid until the next call; [record.Clone] keeps it.
//
// Each other error is returned once. After [record.ErrMalformed], which costs one
// record, reading can go on. Any other comes after the last record that can be
// read, and io.EOF follows it.
func (r *Reader) Next() (record.Record, error) {
	raw := r.nextRaw()
	if raw == nil {
		err := r.end
		if err != os.ErrClosed { //nolint:errorlint // only Close's own lasts
			r.end = io.EOF
		}
		return nil, err
	}
	var rec record.Record
	var err error
	if t, size := record.Peek(raw); t < wire.FirstToolType {
		rec, err = r.codec.Decode(raw)
	} else {
		rec, err = r.tools.decode(raw[:size], raw[size:])
	}
	if err != nil {
		return nil, fmt.Errorf("%w: at byte %d: %w", ErrFormat, r.offset, err)
	}
	return rec, nil
}

// Records yields what [Reader.Next] returns, up to io.EOF.
func (r *Reader) Records() iter.Seq2[record.Record, error] {
	return func(yield func(record.Record, error) bool) {
		for {
			rec, err := r.Next()
			if err == io.EOF || !yield(rec, err) || err == os.ErrClosed { //nolint:errorlint // as Next returns them
				return
			}
		}
	}
}

// nextRaw returns the next record in the Reader's order. At the end it returns
// nil, and r.end says why.
func (r *Reader) nextRaw() (raw []byte) {
	s := r.sorter
	for {
		if s != nil && s.ready(r.end != nil) {
			raw, r.offset = s.pop()
			return raw
		}
		if r.end != nil {
			return nil
		}
		raw, r.end = r.frames.next()
		r.offset = r.frames.offset
		if s == nil || raw != nil && !s.hold(raw, r.offset, r.codec) {
			return raw
		}
	}
}
