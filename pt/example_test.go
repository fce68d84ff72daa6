package pt_test

import (
	"bytes"
	"fmt"
	"log"

	"github.com/perfloom/perfloom/pt"
)

func sampleTrace() []byte {
	var e pt.Encoder
	e.PSB()
	e.PSBEND()
	e.TIPPGE(0x401000)
	e.TNT8(0b101, 3)
	e.PAD()
	e.TIP(0x401234)
	return e.Bytes()
}

func Example() {
	d := pt.NewDecoder(sampleTrace())
	for d.Next() {
		fmt.Println(d.Packet().Offset(), d.Packet())
	}
	if err := d.Err(); err != nil {
		log.Fatal(err)
	}
	// Output:
	// 0 psb
	// 16 psbend
	// 18 tip.pge ip=0x401000 compression=update32
	// 23 tnt.8 branches=TNT
	// 25 tip ip=0x401234 compression=update16
}

func ExampleDecoder_Read() {
	d := pt.NewDecoder(sampleTrace(), pt.Only(pt.TIP, pt.TIPPGE))
	batch := make([]pt.Packet, 1024)
	for {
		n, err := d.Read(batch)
		if err != nil {
			fmt.Println(err)
			break
		}
		for _, p := range batch[:n] {
			if ip, ok := p.IP(); ok {
				fmt.Printf("%#x\n", ip)
			}
		}
	}
	// Output:
	// 0x401000
	// 0x401234
	// EOF
}

func ExampleDecoder_Resync() {
	trace := append(sampleTrace(), "\x05 is no opcode"...)
	d := pt.NewDecoder(append(trace, sampleTrace()...), pt.Only(pt.TIP))
	for {
		for d.Next() {
			fmt.Println(d.Packet())
		}
		err := d.Err()
		if err == nil {
			break
		}
		skipped, ok := d.Resync()
		fmt.Printf("%v; skipped %d bytes\n", err, skipped)
		if !ok {
			break
		}
	}
	// Output:
	// tip ip=0x401234 compression=update16
	// pt: offset 0x1c: malformed packet; skipped 14 bytes
	// tip ip=0x401234 compression=update16
}

func ExampleParallel() {
	d := pt.NewDecoder(bytes.Repeat(sampleTrace(), 100_000))
	total := 0
	for n := range pt.Parallel(d, 0, func(piece *pt.Decoder) (branches int) {
		for piece.Next() {
			_, n := piece.Packet().TNT()
			branches += n
		}
		return branches
	}) {
		total += n
	}
	fmt.Println(total, "branches")
	// Output: 300000 branches
}

func ExampleEncoder() {
	var e pt.Encoder
	e.TIP(0x401000)
	e.TIP(0x401234)
	e.MTC(7)
	fmt.Printf("% x %v\n", e.Bytes(), e.Err())
	// Output: 4d 00 10 40 00 2d 34 12 59 07 <nil>
}
