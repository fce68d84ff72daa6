package ring

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"slices"

	"github.com/perfloom/perfloom/uapi"
)

// recordSize returns the size of the record that b starts with, if it is whole.
func recordSize(b []byte) (int, bool) {
	if len(b) < uapi.SizeofEventHeader {
		return 0, false
	}
	size := int(binary.NativeEndian.Uint16(b[uapi.SizeofEventHeader-2:]))
	return size, size >= uapi.SizeofEventHeader && size <= len(b)
}

// A Queue holds records from any number of rings until they are released.
// Once it has grown to its working size it does not allocate.
type Queue struct {
	// Time returns a record's timestamp. If it is nil, records keep the order
	// in which they were added.
	Time func(record []byte) (uint64, bool)

	buf, spare  []byte
	entries     []entry
	next, ready int // entries[next:ready] are released
	newest      uint64
}

type entry struct {
	time       uint64
	start, end int // in buf
}

// Read adds the unread records of a ring. On an error it keeps the whole
// records that came before the fault, and skips the rest.
func (q *Queue) Read(r *Ring) error {
	q.compact()
	start := len(q.buf)
	var err error
	if q.buf, err = r.Append(q.buf); err != nil {
		return err
	}
	return q.index(start)
}

// ReadBackward adds the records of an overwrite ring, oldest first.
func (q *Queue) ReadBackward(r *Ring) error {
	q.compact()
	start, first := len(q.buf), len(q.entries)
	q.buf = r.AppendBackward(q.buf)
	err := q.index(start)
	slices.Reverse(q.entries[first:])
	return err
}

// Write adds whole records.
func (q *Queue) Write(records []byte) error {
	q.compact()
	start := len(q.buf)
	q.buf = append(q.buf, records...)
	return q.index(start)
}

// index makes entries for the records from start on.
func (q *Queue) index(start int) error {
	var e entry
	for e.start = start; e.start < len(q.buf); e.start = e.end {
		size, ok := recordSize(q.buf[e.start:])
		if !ok {
			left := len(q.buf) - e.start
			q.buf = q.buf[:e.start]
			return fmt.Errorf("%w: a record claims %d bytes; the %d from there on are skipped", ErrCorrupt, size, left)
		}
		e.end = e.start + size
		if q.Time != nil {
			// A record without a time stays behind the one before it.
			if time, ok := q.Time(q.buf[e.start:e.end]); ok {
				e.time, q.newest = time, max(q.newest, time)
			}
		}
		q.entries = append(q.entries, e)
	}
	return nil
}

// compact drops the records that have been popped.
func (q *Queue) compact() {
	if q.next == 0 {
		return
	}
	kept := q.spare[:0]
	for i, e := range q.entries[q.next:] {
		q.entries[i] = entry{e.time, len(kept), len(kept) + e.end - e.start}
		kept = append(kept, q.buf[e.start:e.end]...)
	}
	q.buf, q.spare = kept, q.buf
	q.entries, q.ready, q.next = q.entries[:len(q.entries)-q.next], q.ready-q.next, 0
}

// Newest returns the latest timestamp that has been added.
func (q *Queue) Newest() uint64 { return q.newest }

// Size returns about how many bytes the queue holds.
func (q *Queue) Size() int { return len(q.buf) }

// Release makes the records up to a time available to Pop, in time order.
func (q *Queue) Release(until uint64) {
	if q.Time != nil {
		slices.SortStableFunc(q.entries[q.next:], func(a, b entry) int { return cmp.Compare(a.time, b.time) })
	}
	for q.ready < len(q.entries) && q.entries[q.ready].time <= until {
		q.ready++
	}
}

// Ready reports whether Pop has a record.
func (q *Queue) Ready() bool { return q.next < q.ready }

// Pop returns the next released record, or nil. It is valid until more are added.
func (q *Queue) Pop() []byte {
	if !q.Ready() {
		return nil
	}
	e := q.entries[q.next]
	q.next++
	return q.buf[e.start:e.end:e.end]
}

// Clear drops every record.
func (q *Queue) Clear() { q.next, q.ready = len(q.entries), len(q.entries) }
