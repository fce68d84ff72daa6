package flow_test

import (
	"fmt"
	"log"

	"github.com/perfloom/perfloom/pt"
	"github.com/perfloom/perfloom/pt/flow"
)

// countdown returns a small loop, and the trace of three rounds of it.
func countdown() (*flow.Image, []byte) {
	var img flow.Image
	img.Add(0x1000, []byte{
		0xff, 0xc9, // dec ecx
		0x75, 0xfc, // jnz 0x1000
		0x0f, 0x05, // syscall
	})
	var e pt.Encoder
	e.PSB()
	e.PSBEND()
	e.TIPPGE(0x1000)
	e.TNT8(0b110, 3)
	e.IP(pt.TIPPGD, 0, pt.Suppressed)
	return &img, e.Bytes()
}

func ExampleDecoder() {
	img, trace := countdown()
	for d := flow.NewDecoder(trace, img, flow.Options{}); d.Next(); {
		if e := d.Event(); e != nil {
			fmt.Println("#", e)
			continue
		}
		for _, inst := range d.Block().Instructions {
			fmt.Printf("%#x %v\n", inst.Addr, inst.Class)
		}
	}
	// Output:
	// # enable at 0x1000
	// 0x1000 other
	// 0x1002 conditional
	// 0x1000 other
	// 0x1002 conditional
	// 0x1000 other
	// 0x1002 conditional
	// 0x1004 far
	// # disable at 0x1004
}

func ExampleCoverage() {
	img, trace := countdown()
	cov := flow.NewCoverage(img, flow.Options{})
	bitmap := make([]byte, 1<<16)
	res, err := cov.Decode(trace, bitmap)
	if err != nil {
		log.Fatal(err)
	}
	back := cov.Index(flow.Edge{From: 0x1002, To: 0x1000}) % uint64(len(bitmap))
	fmt.Println(res.Complete(), res.Edges, bitmap[back])
	// Output: true 3 2
}

// Later runs of a fuzzer that enables and disables one event start with no PSB.
func ExampleCoverage_continued() {
	img, first := countdown()
	var e pt.Encoder
	e.TIPPGE(0x1000)
	e.TNT8(0b0, 1)
	e.IP(pt.TIPPGD, 0, pt.Suppressed)

	for _, opts := range []flow.Options{{Continue: true}, {}} {
		cov := flow.NewCoverage(img, opts)
		cov.Count(first, nil)
		res := cov.Count(e.Bytes(), nil)
		fmt.Println(res.Edges, res.First)
	}
	// Output:
	// 1 []
	// 0 [gap: no PSB precedes these bytes]
}

func ExampleParallel() {
	img, trace := countdown()
	count := func(d *flow.Decoder) (n int) {
		for range d.Instructions() {
			n++
		}
		return n
	}
	total := 0
	for n := range flow.Parallel(trace, img, flow.Options{}, count) {
		total += n
	}
	fmt.Println(total, "instructions")
	// Output: 7 instructions
}
