package pt

// A path is a way to decode in bulk.
type path int

const (
	portable path = iota
	avx2
	avx512
)

// fastest is the best path for this machine, which can run all before it too.
var fastest = detectPath()

const (
	// minVectorRoom is the smallest batch that pays for starting vector code.
	minVectorRoom = 32
	// maxVectorInput keeps calls of vector code short, as they cannot be preempted.
	maxVectorInput = 256 << 10
	// Vector code stops of itself with less than this left of a batch, or of its input.
	vectorRoomSlack  = 64
	vectorInputSlack = 256
)

// backoff is how many bytes are left to portable code where vector code has
// stopped at a rare packet. Each stop wastes the work that was done ahead, and
// such packets come in clusters. It is a variable for tests.
var backoff uint64 = 8 << 10

// scan decodes packets from in, which starts at offset and outside any block,
// to out. It may stop at any packet, and leaves errors, blocks and the last
// bytes of in to [State.Decode]. It returns the number of packets, the number
// of bytes that they took, and the last IP.
//
// The functions that it calls have the same contract. They are not reached
// through a func value, which would move a caller's batch to the heap.
func (d *Decoder) scan(out []Packet, in []byte, offset, lastIP uint64) (packets, size int, newIP uint64) {
	switch {
	case d.options.wire:
		return scanWire(out, in, offset, lastIP)
	case fastest == portable || len(out) < minVectorRoom:
		return scanMerged(out, in, offset, lastIP)
	case offset < d.vectorAt:
		return scanMerged(out, in[:min(len(in), int(d.vectorAt-offset)+MaxPacketSize)], offset, lastIP)
	}
	in = in[:min(len(in), maxVectorInput)]
	packets, size, lastIP = scanVector(out, in, offset, lastIP)
	if len(out)-packets >= vectorRoomSlack && len(in)-size >= vectorInputSlack {
		d.vectorAt = offset + uint64(size) + backoff
		return packets, size, lastIP
	}
	lastPackets, lastSize, lastIP := scanMerged(out[packets:], in[size:], offset+uint64(size), lastIP)
	return packets + lastPackets, size + lastSize, lastIP
}

// firstByte holds what the scanners can tell from the first byte of a packet.
var firstByte struct {
	meta  [256]uint64 // Packet.meta of a TNT8 or an IP packet; else 0
	taken [256]uint64 // the branches of a TNT8
	scale [256]uint64 // 1 << their number; 0 for other kinds
	count [256]uint64 // their number, placed as in Packet.meta
}

func init() {
	for c := range 256 {
		p, _ := new(State).decode(&window{byte(c)})
		if p.Kind() == TNT8 {
			firstByte.taken[c] = p.value
			firstByte.scale[c] = 1 << p.aux()
			firstByte.count[c] = uint64(p.aux()) << auxShift
		}
		if p.Kind() == TNT8 || ipKinds.has(p.Kind()) {
			firstByte.meta[c] = p.meta
		}
	}
}
