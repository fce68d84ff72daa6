package pt

import (
	"bytes"
	"iter"
)

// Split cuts a trace into pieces that decode on their own, and yields each
// with its offset. Decoding them in turn, with [At], gives the packets, errors
// and skipped bytes of the whole trace, even if that is damaged.
//
// Each piece but the first starts at a PSB, and each but the last has at least
// size bytes, and holds a PSB.
func Split(trace []byte, size int) iter.Seq2[int, []byte] {
	return func(yield func(int, []byte) bool) {
		for start := 0; start < len(trace); {
			n := nextCut(trace[start:], max(size, 0))
			if n < 0 {
				n = len(trace) - start
			}
			if !yield(start, trace[start:start+n:start+n]) {
				return
			}
			start += n
		}
	}
}

// nextCut returns an index in b, past from, at which a decoder is certain to
// read a PSB whatever came before, or -1.
//
// Finding the bytes of a PSB is not enough, since in a damaged trace a payload
// can run into them. But take a PSB with no more of its pattern on either
// side, from which the trace decodes cleanly to the next. A decoder either
// reads the first, and so reaches the second. Or it lands inside the first,
// finds too short a PSB there, and recovers at the second.
func nextCut(b []byte, from int) int {
	if from >= len(b) {
		return -1
	}
	for first := IndexPSB(b[from:]); first >= 0; {
		from += first
		body := from + len(psb)
		gap := IndexPSB(b[body:])
		if gap < 0 || len(b)-(body+gap) < psbReach {
			break
		}
		period := []byte(psb[:psbPeriod])
		alone := !bytes.HasSuffix(b[:from], period) && !bytes.HasPrefix(b[body:], period)
		if alone && wholePackets(b[body:body+gap]) {
			return body + gap
		}
		first = len(psb) + gap
	}
	return -1
}

// wholePackets reports whether b, which follows a PSB, decodes without error.
func wholePackets(b []byte) bool {
	d := Decoder{in: input{buf: b}}
	for len(d.in.buf) > 0 {
		if _, cause := d.decode(d.queue[:]); cause != nil {
			break
		}
	}
	return len(d.in.buf) == 0
}
