package event_test

import (
	"fmt"
	"log"
	"os"

	"github.com/perfloom/perfloom/perf/event"
)

func ExampleParse() {
	events, err := event.Parse("{task-clock,page-faults}:u,mem:0x1000/8:w")
	if err != nil {
		log.Fatal(err)
	}
	for _, e := range events {
		fmt.Println(e.Name, e.Attr.Type, e.Member)
	}
	// Output:
	// task-clock:u PERF_TYPE_SOFTWARE false
	// page-faults:u PERF_TYPE_SOFTWARE true
	// mem:0x1000/8:w PERF_TYPE_BREAKPOINT false
}

// An agent in a container finds the host's events where they are mounted for it.
func ExampleCatalog() {
	catalog := event.Catalog{Sysfs: os.DirFS("/host/sys"), Tracefs: os.DirFS("/host/sys/kernel/tracing")}
	events, err := catalog.Parse("uncore_imc/cas_count_read/,sched:sched_switch")
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(events)
}

func ExampleFormat() {
	// Catalog.Format reads this from tracefs.
	format, err := event.ParseFormat("name: rename\nID: 1\nfield:char newcomm[4]; offset:2; size:4; signed:0;")
	if err != nil {
		log.Fatal(err)
	}
	comm, err := format.Field("newcomm")
	if err != nil {
		log.Fatal(err)
	}
	payload := []byte("..sh\x00.") // a sample's Raw field
	fmt.Println(comm.Text(payload))
	// Output: sh <nil>
}
