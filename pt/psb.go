package pt

import "bytes"

const (
	// psbPeriod is the size of the pattern that a PSB repeats.
	psbPeriod = 2
	// psbReach is how many bytes it takes to be sure where a PSB starts.
	psbReach = 2 * len(psb)
)

// IndexPSB returns the index of the first PSB packet in b, or -1.
//
// The payload before a PSB can end in the same two bytes that a PSB repeats.
// IndexPSB then takes the last 16 bytes of the run for the PSB.
func IndexPSB(b []byte) int {
	i := indexPSBPattern(b)
	if i < 0 {
		return -1
	}
	extra, _ := psbExcess(b[i:])
	return i + extra
}

func indexPSBPattern(b []byte) int { return bytes.Index(b, []byte(psb)) }

// psbExcess returns how many bytes of the PSB pattern at the start of b belong
// to the packet before, and whether more bytes could not change that.
func psbExcess(b []byte) (extra int, sure bool) {
	b = b[len(psb):]
	for ; extra < len(psb); extra += psbPeriod {
		if len(b) < extra+psbPeriod {
			return extra, false
		}
		if string(b[extra:extra+psbPeriod]) != psb[:psbPeriod] {
			return extra, true
		}
	}
	return 0, true // two PSBs in a row
}
