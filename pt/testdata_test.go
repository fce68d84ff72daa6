//go:build !guest

package pt_test

import (
	"math/rand/v2"
	"testing"

	"github.com/perfloom/perfloom/internal/testenv"
	"github.com/perfloom/perfloom/pt"
)

// TestSampleTraces keeps the project's sample traces equal to their sources.
func TestSampleTraces(t *testing.T) {
	for name, write := range map[string]func(*pt.Encoder){"demo.pt": writeDemo, "kinds.pt": writeKinds} {
		var e pt.Encoder
		if write(&e); e.Err() != nil {
			t.Fatal(e.Err())
		}
		testenv.Golden(t, "../testdata/"+name, string(e.Bytes()))
	}
}

// writeDemo writes what a program might: branches, calls into a library, system
// calls and timing packets. No code goes with it.
func writeDemo(e *pt.Encoder) {
	const program, library = 0x401000, 0x7f3a5c21e000
	rng := rand.NewPCG(1, 1)
	below := func(n uint64) uint64 { return rng.Uint64() % n }
	for period := range uint64(4) {
		e.PSB()
		e.TSC(1e12 + period*1e5)
		e.TMA(uint16(period<<10), uint16(below(100)))
		e.CBR(32)
		e.ModeExec(true, false, true)
		e.FUP(program + below(0x4000))
		e.PSBEND()
		for step := range 512 {
			switch below(16) {
			case 0:
				e.IP(pt.TIPPGD, 0, pt.Suppressed)
				e.TIPPGE(library + below(0x20000))
			case 1:
				e.TIP(library + below(0x20000))
			case 2, 3, 4:
				e.TIP(program + below(0x4000))
			default:
				e.TNT8(below(64), 6)
			}
			if step%64 == 63 {
				e.MTC(uint8(period)<<7 + uint8(step/64))
			}
		}
		for e.Len()%16 != 0 {
			e.PAD()
		}
	}
}
