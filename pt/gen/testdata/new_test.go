package pt_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/perfloom/perfloom/pt"
)

// TestNewKinds runs in package pt as TestNewRows generates it.
func TestNewKinds(t *testing.T) {
	var e pt.Encoder
	for want, write := range map[string]func(uint8, uint64){
		"short level=33 addr=0x12340":     func(level uint8, addr uint64) { e.Short(level, uint32(addr)) },
		"escaped level=33 addr=0x12340":   e.Escaped,
		"long level=33 addr=0x12340":      e.Long,
		"unaligned level=33 addr=0x12340": e.Unaligned,
	} {
		e.Reset()
		e.PSB()
		for range 200 {
			write(33, 0x12340)
			e.MTC(1)
		}
		pt.ForEachPath(t, func(t *testing.T) {
			var got strings.Builder
			for d := pt.NewDecoder(e.Bytes()); d.Next(); {
				fmt.Fprintln(&got, d.Packet())
			}
			if got.String() != "psb\n"+strings.Repeat(want+"\nmtc ctc=1\n", 200) {
				t.Errorf("want %s, got (%v)\n%.200s", want, e.Err(), &got)
			}
		})
	}
}
