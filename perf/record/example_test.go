package record_test

import (
	"fmt"
	"log"

	"github.com/perfloom/perfloom/perf/record"
	"github.com/perfloom/perfloom/uapi"
)

func ExampleCodec() {
	var codec record.Codec
	codec.Add(&uapi.Attr{SampleType: uapi.PERF_SAMPLE_IP | uapi.PERF_SAMPLE_TID})

	sample := record.Sample{IP: 0x401000}
	sample.PID, sample.TID = 7, 8
	stream, err := codec.Append(nil, &sample)
	if err != nil {
		log.Fatal(err)
	}

	for len(stream) > 0 {
		_, size := record.Peek(stream)
		r, err := codec.Decode(stream[:size])
		if err != nil {
			log.Fatal(err)
		}
		if s, ok := r.(*record.Sample); ok {
			fmt.Printf("thread %d at %#x\n", s.TID, s.IP)
		}
		stream = stream[size:]
	}
	// Output: thread 8 at 0x401000
}

func ExampleTracker() {
	var tracker record.Tracker
	tracker.Update(&record.Comm{PID: 7, TID: 7, Name: "server"})
	tracker.Update(&record.Mmap2{PID: 7, TID: 7, Addr: 0x400000, Size: 0x8000, Offset: 0x2000, Path: "/bin/server"})
	tracker.Update(&record.Fork{PID: 9, TID: 9, PPID: 7, PTID: 7})

	const pc = 0x401234
	m := tracker.Find(9, record.ModeUser, pc)
	fmt.Printf("%s: %s+%#x\n", tracker.Comm(9, 9), m.Path, pc-m.Start+m.Offset)
	// Output: server: /bin/server+0x3234
}
