package pt

// A scanner is a function that decodes packets in bulk, from in to out, outside
// any block. It may stop early at any packet: it leaves errors, blocks and the
// last bytes of in to [State.Decode]. It returns the number of packets, the
// number of bytes that they took, and the last IP.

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
