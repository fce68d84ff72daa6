package recording

import (
	"iter"

	"github.com/perfloom/perfloom/pt"
	"github.com/perfloom/perfloom/pt/flow"
)

// times yields d's packets, each with the TSC as of the last TSC or MTC packet.
// That is fine enough to tell which side of a context switch a packet is on.
func times(c flow.Clock, d *pt.Decoder) iter.Seq2[pt.Packet, uint64] {
	return func(yield func(pt.Packet, uint64) bool) {
		var now, base, ticks, ctc, ctcMask uint64
		for d.Next() {
			switch p := d.Packet(); p.Kind() {
			case pt.TSC:
				now, ctcMask = p.TSC(), 0
			case pt.TMA:
				crystal, fast := p.TMA()
				base, ticks, ctc, ctcMask = now-uint64(fast), 0, uint64(crystal), 1<<16-1
			case pt.MTC:
				if mask := uint64(1)<<(c.MTCPeriod+8) - 1; ctcMask != 0 && c.TSCRatioDen != 0 {
					next := uint64(p.MTC()) << c.MTCPeriod
					ticks, ctc, ctcMask = ticks+(next-ctc)&ctcMask&mask, next, mask
					now = max(now, base+ticks*uint64(c.TSCRatioNum)/uint64(c.TSCRatioDen))
				}
			default:
				if !yield(p, now) {
					return
				}
			}
		}
	}
}
