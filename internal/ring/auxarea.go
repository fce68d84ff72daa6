package ring

import (
	"bytes"
	"sync/atomic"

	"github.com/perfloom/perfloom/uapi"
)

// markSize is how many bytes a snapshot area remembers to tell that it has wrapped.
const markSize = 1024

// An AuxArea is the area where hardware writes a trace.
type AuxArea struct {
	page     *uapi.MmapPage
	data     area
	snapshot bool

	// For snapshots:
	head uint64 // the kernel's head at the last read
	pos  uint64 // the position in the stream after the last read
	mark []byte // what was just before pos then
}

// NewAuxArea returns the AUX area of a control page. The length of data is a power
// of two, and it starts out as zeros. The hardware overwrites a snapshot area
// without waiting for the reader.
func NewAuxArea(page *uapi.MmapPage, data []byte, snapshot bool) *AuxArea {
	a := &AuxArea{page: page, data: data, snapshot: snapshot}
	if snapshot {
		a.mark = make([]byte, min(markSize, len(data)))
	}
	return a
}

// Append appends the bytes that are new since the last call, oldest first, and
// returns the position of the first in the stream. A position beyond the end of
// the previous bytes means that some were overwritten; how many is unknown.
// A snapshot of the whole area may also follow whole laps that it cannot show.
func (a *AuxArea) Append(dst []byte) (out []byte, offset uint64) {
	offset, n := a.unread()
	out = a.data.append(dst, offset, n)
	a.consume(offset + n)
	return out, offset
}

// Discard skips the bytes that Append would return.
func (a *AuxArea) Discard() {
	offset, n := a.unread()
	a.consume(offset + n)
}

func (a *AuxArea) unread() (offset, n uint64) {
	// The ordering is that of Ring.Append.
	head, size := atomic.LoadUint64(&a.page.AuxHead), a.data.size()
	if !a.snapshot {
		n = min(a.data.distance(a.page.AuxTail, head), size)
		return head - n, n
	}
	// Intel PT tells only where in the area it has stopped, plus the area's
	// size, and not how often it has gone around.
	n = (head - a.pos) & (size - 1)
	lapped := head >= max(a.head, size)+size || !a.markStands(size-n)
	a.head = head
	if lapped {
		return a.pos + n, size
	}
	return a.pos, n
}

// markStands reports whether the last bytes before pos, up to limit, are what they were.
func (a *AuxArea) markStands(limit uint64) bool {
	n := min(limit, uint64(len(a.mark)))
	mark := a.mark[len(a.mark)-int(n):]
	first, second := a.data.span(a.pos-n, n)
	return bytes.Equal(first, mark[:len(first)]) && bytes.Equal(second, mark[len(first):])
}

func (a *AuxArea) consume(end uint64) {
	if !a.snapshot {
		atomic.StoreUint64(&a.page.AuxTail, end)
		return
	}
	n := uint64(len(a.mark))
	a.pos, a.mark = end, a.data.append(a.mark[:0], end-n, n)
}

// Pressing reports whether the area must be read soon, or the trace will be cut.
func (a *AuxArea) Pressing() bool {
	return !a.snapshot && a.data.distance(a.page.AuxTail, atomic.LoadUint64(&a.page.AuxHead)) >= a.data.size()/4
}
