//go:build linux

package perf

import (
	"cmp"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/perfloom/perfloom/internal/sigtrap"
	"github.com/perfloom/perfloom/uapi"
)

// A Hit is one SIGTRAP from an event.
type Hit struct {
	Data uint64 // the event's sig_data
	Addr uint64 // what a watchpoint or breakpoint is set on, or where a page fault was

	// PC is where the thread was. For a watchpoint that is just after the
	// access on amd64, and at it on arm64.
	PC  uint64
	TID int

	// Type is that of the event's PMU. The kernel gives the clocks of new
	// threads a type of their own, so tell events apart by Data.
	Type uapi.Type
	// Async says that the thread had SIGTRAP blocked. PC is then where it
	// unblocked it, and the hit may stand for several.
	Async bool
}

// DecodeSiginfo returns the hit in a siginfo, such as PTRACE_GETSIGINFO gives,
// and false for any signal but a SIGTRAP from a perf event. A siginfo holds
// neither PC nor TID, so those are zero.
func DecodeSiginfo(info *unix.Siginfo) (Hit, bool) {
	fields, ok := sigtrap.Decode(info)
	return hitOf(sigtrap.Signal{Fields: fields}), ok
}

func hitOf(s sigtrap.Signal) Hit {
	return Hit{Data: uint64(s.Data), Addr: uint64(s.Addr), PC: s.PC, TID: int(s.TID), Type: uapi.Type(s.Type), Async: s.Async()}
}

// defaultBacklog is as many hits as are safe even if no goroutine gets to run.
const defaultBacklog = sigtrap.QueueSize

// A hitQueue holds hits until Next takes them.
type hitQueue struct {
	limit int
	ready chan struct{} // holds a token while pop may have something to say

	mu            sync.Mutex
	in, out       []Hit // new hits go to in; when out is used up, they trade places
	next          int   // in out
	kept, dropped uint64
	closed        bool
}

func newHitQueue(limit int) *hitQueue {
	return &hitQueue{limit: cmp.Or(max(limit, 0), defaultBacklog), ready: make(chan struct{}, 1)}
}

func (q *hitQueue) waiting() int { return len(q.in) + len(q.out) - q.next }

// unlock wakes one waiter if there is reason to. That one wakes the next.
func (q *hitQueue) unlock() {
	if q.closed || q.waiting() > 0 {
		select {
		case q.ready <- struct{}{}:
		default:
		}
	}
	q.mu.Unlock()
}

func (q *hitQueue) push(hit Hit, again bool) {
	q.mu.Lock()
	defer q.unlock()
	switch {
	case again: // the event has counted it twice
		q.kept++
	case q.closed || q.waiting() >= q.limit:
		q.dropped++
	default:
		q.in = append(q.in, hit)
		q.kept++
	}
}

func (q *hitQueue) pop() (hit Hit, ok bool, err error) {
	q.mu.Lock()
	defer q.unlock()
	switch {
	case q.closed:
		return Hit{}, false, errTrapClosed
	case q.waiting() == 0:
		return Hit{}, false, nil
	case q.next == len(q.out):
		q.in, q.out, q.next = q.out[:0], q.in, 0
	}
	q.next++
	return q.out[q.next-1], true, nil
}

func (q *hitQueue) totals() (kept, dropped uint64) {
	q.mu.Lock()
	defer q.unlock()
	return q.kept, q.dropped
}

func (q *hitQueue) reset() {
	q.mu.Lock()
	defer q.unlock()
	q.in, q.out, q.next, q.kept, q.dropped = nil, nil, 0, 0, 0
}

func (q *hitQueue) close() {
	q.mu.Lock()
	defer q.unlock()
	q.in, q.out, q.next, q.closed = nil, nil, 0, true
}
