package pt

func scan(out []Packet, in []byte, offset uint64, lastIP *uint64) (n, size int) {
	s := State{LastIP: *lastIP}
	for n < len(out) && len(in)-size >= len(window{}) {
		p, k := s.decode((*window)(in[size:]))
		if k == 0 || s.Block != 0 {
			break
		}
		if p.Kind() != PAD {
			out[n] = p.at(offset + uint64(size))
			n++
		}
		size += k
	}
	*lastIP = s.LastIP
	return n, size
}
