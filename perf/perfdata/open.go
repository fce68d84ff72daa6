package perfdata

import (
	"encoding/binary"
	"io"
	"math"

	"github.com/perfloom/perfloom/perf/internal/wire"
	"github.com/perfloom/perfloom/perf/record"
)

var errDirectory = unsupported("in a directory, from perf record --threads or --kcore; join it with: perf inject -i DIR -o - >FILE")

// newFramer reads all that describes the recording, and stops at its first record.
func newFramer(in io.Reader, meta *metadata) (*framer, error) {
	whole := randomAccess(in)
	src, wrapped, err := unwrap(in)
	if err != nil {
		return nil, err
	}
	f := &framer{src: src, meta: meta, limit: math.MaxInt64}
	start, readErr := src.peek(pipeHeaderSize)
	if err := checkMagic(start); err != nil && (readErr == nil || atEOF(readErr)) {
		return nil, err
	} else if readErr != nil {
		return nil, src.short("its header", readErr)
	}
	switch size := binary.NativeEndian.Uint64(start[8:]); {
	case SniffPipe(start):
		err = f.openPipe()
	case size < fileHeaderSize:
		err = damaged("its header claims %d bytes", size)
	default:
		err = f.openFile(whole, wrapped)
	}
	if err != nil {
		return nil, err
	}
	meta.settle()
	return f, nil
}

// randomAccess returns what is left of in, or nil if in cannot seek.
func randomAccess(in io.Reader) *io.SectionReader {
	f, ok := in.(interface {
		io.ReaderAt
		io.Seeker
	})
	if !ok {
		return nil
	}
	at, err := f.Seek(0, io.SeekCurrent)
	if err != nil {
		return nil
	}
	return io.NewSectionReader(f, at, math.MaxInt64-at)
}

// openPipe looks ahead through the records that stand for a file's header. They
// are not consumed, and an error among them waits for its turn.
func (f *framer) openPipe() error {
	f.src.skip(pipeHeaderSize)
	for ahead := 0; ahead < maxMetadata; {
		raw, err := f.peek(ahead)
		switch {
		case atEOF(err) && len(f.meta.events) == 0:
			return f.src.short("its list of events", err)
		case err != nil && len(f.meta.events) == 0:
			return err
		}
		if err != nil || startsData(raw) {
			break
		}
		if err := f.meta.absorb(raw); err != nil {
			return err
		}
		ahead += len(raw)
		f.absorbed = f.src.offset + int64(ahead)
	}
	if len(f.meta.events) == 0 {
		return damaged("its records start before any event")
	}
	return nil
}

// startsData reports whether a record shows that a pipe has told of all its events.
func startsData(raw []byte) bool {
	switch t, _ := record.Peek(raw); t {
	case wire.TypeFinishedInit, wire.TypeFinishedRound, wire.TypeAuxtrace, wire.TypeCompressed, wire.TypeCompressed2:
		return true
	default:
		return t < wire.FirstToolType
	}
}

// openFile reads the parts before the records and, if whole is not nil, those after.
func (f *framer) openFile(whole *io.SectionReader, wrapped bool) error {
	head, err := f.src.peek(fileHeaderSize)
	if err != nil {
		return f.src.short("its header", err)
	}
	h := new(fileHeader)
	switch err := decode(head, h.code); {
	case err != nil:
		return err
	case h.has(FeatureDirFormat):
		return errDirectory
	case h.data.offset < fileHeaderSize:
		return damaged("its records start at byte %d, inside its header", h.data.offset)
	case h.data.offset > maxMetadata:
		return unsupported("with %d bytes before its records; the limit is %d", h.data.offset, maxMetadata)
	}
	if head, err = f.src.peek(int(h.data.offset)); err != nil {
		return f.src.short("its list of events", err)
	}
	f.src.skip(len(head))
	f.header = h

	var tail region
	var tailErr error
	if h.finished() {
		f.limit = h.data.end()
		if f.hasTail = whole != nil; f.hasTail {
			tail.offset = f.limit
			tail.bytes, tailErr = seekTail(whole, wrapped, f.limit)
		}
	}
	if !f.hasTail && h.attrs.offset >= h.data.offset && h.attrs.size > 0 && whole == nil {
		return unsupported("that lists its events after its records, from a stream; read it from a file")
	}
	if err := f.meta.loadEvents(h, region{0, head}, tail); err != nil {
		return err
	}
	if f.hasTail {
		f.meta.defect(tailErr)
		f.meta.defect(f.meta.loadFeatures(h, tail))
	}
	return nil
}

// seekTail returns a recording from offset on. In a gzip or zstd file that takes
// a pass over all of it.
func seekTail(whole *io.SectionReader, wrapped bool, offset int64) ([]byte, error) {
	if !wrapped {
		return readTail(&source{r: io.NewSectionReader(whole, offset, math.MaxInt64-offset), offset: offset}, 0)
	}
	src, _, err := unwrap(whole)
	if err != nil {
		return nil, err
	}
	return readTail(src, offset)
}

// readTail returns all that follows the next skip bytes, or as much as it can.
func readTail(src *source, skip int64) ([]byte, error) {
	if err := src.discard(skip); err != nil {
		return nil, src.short("its records", err)
	}
	switch tail, err := src.peek(maxMetadata + 1); {
	case err == nil:
		return tail, unsupported("with more than %d bytes after its records", maxMetadata)
	case !atEOF(err):
		return tail, src.short("its feature sections", err)
	default:
		return tail, nil
	}
}

// A region is a part of the file that is in memory.
type region struct {
	offset int64
	bytes  []byte
}

// find returns the bytes of a section, if one of the regions holds them all.
func find(s section, regions ...region) ([]byte, bool) {
	for _, r := range regions {
		if s.offset >= uint64(r.offset) && s.offset <= math.MaxInt64 && s.end()-r.offset <= int64(len(r.bytes)) && s.size <= uint64(len(r.bytes)) {
			return r.bytes[int64(s.offset)-r.offset:][:s.size], true
		}
	}
	return nil, s.size == 0
}
