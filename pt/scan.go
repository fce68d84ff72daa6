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
	// portableStretch is how far the portable code goes on where vector code has
	// stopped. It covers the end of the input, and a cluster of rare packets.
	portableStretch = 512
)

// scan decodes packets from in, which starts at offset and outside any block,
// to out. It may stop at any packet, and leaves errors, blocks and the last
// bytes of in to [State.Decode]. It returns the number of packets, the number
// of bytes that they took, and the last IP.
//
// The functions that it calls have the same contract. They are not reached
// through a func value, which would move a caller's batch to the heap.
func scan(wire bool, out []Packet, in []byte, offset, lastIP uint64) (packets, size int, newIP uint64) {
	switch {
	case wire:
		return scanWire(out, in, offset, lastIP)
	case fastest == portable || len(out) < minVectorRoom:
		return scanMerged(out, in, offset, lastIP)
	}
	packets, size, lastIP = scanVector(out, in[:min(len(in), maxVectorInput)], offset, lastIP)
	morePackets, moreSize, lastIP := scanMerged(out[packets:], in[size:min(len(in), size+portableStretch)], offset+uint64(size), lastIP)
	return packets + morePackets, size + moreSize, lastIP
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
