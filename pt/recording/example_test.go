package recording_test

import (
	"bytes"
	"fmt"
	"log"

	"github.com/perfloom/perfloom/pt"
	"github.com/perfloom/perfloom/pt/flow"
	"github.com/perfloom/perfloom/pt/recording"
)

func Example() {
	// A recording would come from "perf record -e intel_pt//u".
	var trace pt.Encoder
	trace.PSB()
	trace.PSBEND()
	trace.TIPPGE(0x1000)
	trace.IP(pt.TIPPGD, 0, pt.Suppressed)
	var file bytes.Buffer
	if err := recording.Write(&file, recording.Thread{PID: 7, Comm: "jit", Trace: trace.Bytes()}); err != nil {
		log.Fatal(err)
	}

	rec, err := recording.Read(&file, recording.Options{})
	if err != nil {
		log.Fatal(err)
	}
	rec.Image().Add(0x1000, []byte{0x90, 0x0f, 0x05}) // code that is in no file

	d := flow.NewDecoder(nil, rec.Image(), rec.FlowOptions())
	for t := range rec.Traces() {
		if !t.Continues {
			d.Restart()
		}
		d.Reset(t.Data)
		for in := range d.Instructions() {
			fmt.Printf("%s %d: %#x\n", t.Comm, t.TID, in.Addr)
		}
	}
	// Output:
	// jit 7: 0x1000
	// jit 7: 0x1001
}
