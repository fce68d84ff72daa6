package perfdata

import (
	"fmt"
	"io"
	"slices"

	"github.com/klauspost/compress/zstd"

	"github.com/perfloom/perfloom/perf/internal/wire"
	"github.com/perfloom/perfloom/perf/record"
)

// A sink buffers records on their way to the output, compresses them if asked
// to, and knows how many have arrived whole.
type sink struct {
	w       io.Writer
	buf     []byte // whole records
	written int64
	whole   int64 // the end of the last record that was written in full
	err     error

	encoder *zstd.Encoder
	batch   []byte // records that wait for the encoder
	packed  []byte
}

// flushSize is the size at which a buffer is emptied.
const flushSize = 256 << 10

func (s *sink) compress() (err error) {
	s.encoder, err = zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(1))
	return err
}

// codeCompression writes the COMPRESSED section.
func codeCompression(c *wire.Coder) {
	const version, kindZstd, level, ratio = 0, 1, 1, 0
	const room = 4 * flushSize // that perf sets aside for what one record unpacks to
	c.Array(wire.Memory([]uint32{version, kindZstd, level, ratio, room}))
}

// fail records the first error of the output, and returns it.
func (s *sink) fail(err error) error {
	if s.err == nil {
		s.err = err
	}
	return s.err
}

// position returns where the next of perf's own records will start.
func (s *sink) position() int64 {
	s.pack()
	return s.written + int64(len(s.buf))
}

// record adds a record, and a payload that it pads.
func (s *sink) record(raw, payload []byte) error {
	if t, _ := record.Peek(raw); s.encoder != nil && t < wire.FirstToolType {
		if s.batch = append(s.batch, raw...); len(s.batch) < flushSize {
			return nil
		}
		return s.flush()
	}
	s.pack()
	if len(payload) == 0 {
		if s.buf = append(s.buf, raw...); len(s.buf) < flushSize {
			return nil
		}
		return s.flush()
	}
	_ = s.flush() // write returns its error
	for _, part := range [][]byte{raw, payload, make([]byte, padding(payload))} {
		if err := s.write(part); err != nil {
			return err
		}
	}
	s.whole = s.written
	return nil
}

// pack turns the batch into COMPRESSED records, which every perf with zstd reads.
func (s *sink) pack() {
	if len(s.batch) == 0 {
		return
	}
	s.packed = s.encoder.EncodeAll(s.batch, s.packed[:0])
	s.batch = s.batch[:0]
	var c wire.Coder
	for part := range slices.Chunk(s.packed, record.MaxSize-record.HeaderSize) {
		c.Begin(s.buf, wire.TypeCompressed, 0)
		c.Array(part)
		s.buf, _ = c.End() // it fits
	}
}

func (s *sink) flush() error {
	s.pack()
	start := s.written
	err := s.write(s.buf)
	if err == nil {
		s.whole = s.written
	} else {
		for b := s.buf[:s.written-start]; len(b) >= record.HeaderSize; {
			_, size := record.Peek(b)
			if size > len(b) {
				break
			}
			s.whole, b = s.whole+int64(size), b[size:]
		}
	}
	s.buf = s.buf[:0]
	return err
}

// write writes past the buffer, which must be empty or be b.
func (s *sink) write(b []byte) error {
	if s.err != nil || len(b) == 0 {
		return s.err
	}
	n, err := s.w.Write(b)
	if s.written += int64(n); err == nil && n < len(b) {
		err = io.ErrShortWrite
	}
	if err != nil {
		return s.fail(fmt.Errorf("writing perf.data after %d bytes: %w", s.written, err))
	}
	return nil
}
