package pt

import (
	"cmp"
	"iter"
	"math"
	"runtime"
	"sync"
)

const (
	defaultPieceSize = 1 << 20
	minPieceSize     = 256
	maxPieceSize     = 256 << 20
)

// Parallel cuts the rest of d's input into pieces of about size bytes, up to
// 256 MiB, or of 1 MiB if size is 0. It calls work on several pieces at once, to
// use all cores, and yields the results in the order of the trace.
//
// Taken together, the pieces give the packets, errors and skipped bytes that d
// would have given, even if the trace is damaged. A piece has d's options, and
// is valid until work returns. Its [Decoder.Resync] reports false at the end of
// the piece, and its [Decoder.Skipped] counts from its start.
//
// Pieces are cut at PSBs, so a stretch with few of those is decoded on one
// goroutine. At most 2×GOMAXPROCS pieces are in memory. Calls of work have
// returned when the loop ends; d must then be reset before it is used again.
func Parallel[T any](d *Decoder, size int, work func(piece *Decoder) T) iter.Seq[T] {
	size = min(max(cmp.Or(size, defaultPieceSize), minPieceSize), maxPieceSize)
	return func(yield func(T) bool) {
		jobs := make([]job[T], 2*runtime.GOMAXPROCS(0))
		defer func() {
			for i := range jobs {
				jobs[i].done.Wait()
			}
		}()
		// Going round, each job hands in its result before it takes a new piece.
		for i, pending, more := 0, 0, true; more || pending > 0; i++ {
			j := &jobs[i%len(jobs)]
			if j.started {
				j.done.Wait()
				j.started = false
				if pending--; !yield(j.result) {
					return
				}
			}
			if more {
				more = j.start(d, size, work)
				pending++
			}
		}
	}
}

// A job is a piece and the result of the work on it.
type job[T any] struct {
	piece   *Decoder
	store   []byte // holds the piece, if it comes from a reader
	started bool
	done    sync.WaitGroup
	result  T
}

// start takes the next piece from d, and reports whether another may follow.
func (j *job[T]) start(d *Decoder, size int, work func(*Decoder) T) bool {
	j.started = true
	if d.in.r != nil {
		j.store = d.in.gather(j.store, size)
	}
	n := d.cut(size)
	if n < 0 {
		return d.lend(size, func() { j.result = work(d) })
	}
	if j.piece == nil {
		j.piece = &Decoder{options: d.options}
	}
	j.piece.Reset(d.in.buf[:n])
	j.piece.in.offset, j.piece.state, j.piece.synced = d.in.offset, d.state, d.synced
	j.done.Go(func() { j.result = work(j.piece) })

	d.in.consume(n)
	d.state, d.synced = State{}, true
	return true
}

// cut returns the size of a piece that can be cut from the bytes at hand, or -1.
func (d *Decoder) cut(size int) int {
	if len(d.in.buf) < size || d.head < d.tail || d.err != nil {
		return -1
	}
	for _, from := range [...]int{size - size/16, size / 2, 0} {
		if n := nextCut(d.in.buf[:size], from); n >= 0 {
			return n
		}
	}
	return -1
}

// lend makes d itself a piece, of about size bytes, while use runs. It reports
// whether more may follow.
func (d *Decoder) lend(size int, use func()) bool {
	d.limit, d.skipped = d.in.offset+int64(size), 0
	use()
	for ok := true; ok; _, ok = d.Resync() {
		for d.refill() {
		}
	}
	more := d.Err() == nil && d.in.offset >= d.limit
	if d.limit = math.MaxInt64; more {
		d.err = nil
	}
	return more
}
