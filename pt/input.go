package pt

import "io"

const (
	// readerBuffer is the memory that decoding an io.Reader takes.
	readerBuffer = 64 << 10
	// maxEmptyReads is how often a reader may return nothing, without an error.
	maxEmptyReads = 100
)

// An input presents a slice, a ring or a reader as a series of slices that
// overlap, so that every packet is whole in one of them.
type input struct {
	buf    []byte // the bytes at hand that are not yet consumed
	offset int64  // of buf[0] in the trace

	newer  []byte // the second half of a ring, until buf is a part of it
	copied int    // how much of newer is in the seam
	seam   [3 * psbReach]byte

	r     io.Reader // nil once it has ended
	store []byte    // what buf is a part of, for a reader
	err   error     // why r ended, unless at io.EOF
}

func (in *input) consume(n int) {
	in.buf = in.buf[n:]
	in.offset += int64(n)
}

// extend adds at least one byte to buf, and reports false if there is none.
// For a ring, buf must be shorter than psbReach.
func (in *input) extend() bool {
	switch {
	case in.r != nil:
		return in.read()
	case in.copied == len(in.newer):
		return false
	case in.copied >= len(in.buf):
		in.buf, in.newer, in.copied = in.newer[in.copied-len(in.buf):], nil, 0
	default:
		n := copy(in.seam[:], in.buf)
		in.copied = copy(in.seam[n:], in.newer)
		in.buf = in.seam[:n+in.copied]
	}
	return true
}

func (in *input) read() bool {
	if in.store == nil {
		in.store = make([]byte, readerBuffer)
	}
	if cap(in.buf)-len(in.buf) < len(in.store)/2 {
		in.buf = in.store[:copy(in.store, in.buf)]
	}
	for range maxEmptyReads {
		n, err := in.r.Read(in.buf[len(in.buf):cap(in.buf)])
		in.buf = in.buf[:len(in.buf)+n]
		if err != nil {
			in.r = nil
			if err != io.EOF {
				in.err = err
			}
		}
		if n > 0 || err != nil {
			return n > 0
		}
	}
	in.r, in.err = nil, io.ErrNoProgress
	return false
}

// gather moves buf to store, which it makes if need be and returns, and reads
// until there are size bytes or no more.
func (in *input) gather(store []byte, size int) []byte {
	if need := max(size, len(in.buf)); len(store) < need {
		store = make([]byte, need)
	}
	in.store, in.buf = store, store[:copy(store, in.buf)]
	for in.r != nil && len(in.buf) < size {
		in.read()
	}
	return store
}

// skipToPSB consumes the bytes before the next PSB. If there is none, it
// consumes all and reports false.
func (in *input) skipToPSB() bool {
	for {
		i := indexPSBPattern(in.buf)
		if i < 0 {
			in.consume(max(0, len(in.buf)-(len(psb)-1)))
			if !in.extend() {
				in.consume(len(in.buf))
				return false
			}
			continue
		}
		in.consume(i)
		if extra, sure := psbExcess(in.buf); sure || !in.extend() {
			in.consume(extra)
			return true
		}
	}
}
