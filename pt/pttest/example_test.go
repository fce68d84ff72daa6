//go:build linux && amd64 && !guest

package pttest_test

import (
	"errors"
	"fmt"
	"log"
	"os/exec"
	"slices"

	"github.com/perfloom/perfloom/pt/flow"
	"github.com/perfloom/perfloom/pt/pttest"
)

// Step the start of a program once, and check a decoder on two traces of it.
func Example() {
	run, err := pttest.Record(exec.Command("/bin/sh", "-c", "exit"), pttest.RecordOptions{MaxSteps: 20_000})
	if err != nil && !errors.Is(err, pttest.ErrStepLimit) {
		log.Fatal(err)
	}
	for _, opts := range []pttest.Options{
		{ReturnCompression: true, TSC: true, MTC: true},
		{DeferTIPs: true, OverflowPeriod: 5000},
	} {
		trace, err := run.Encode(opts)
		if err != nil {
			log.Fatal(err)
		}
		d := flow.NewDecoder(trace.Data, run.Image(), flow.Options{Clock: trace.Clock})
		fmt.Println(slices.Equal(slices.Collect(d.Instructions()), trace.Instructions))
	}
	// Output:
	// true
	// true
}

// Trace one run after another as a fuzzer does, with a PSB only in the first.
func ExampleOptions_after() {
	opts := pttest.Options{ReturnCompression: true}
	for _, input := range []string{"one", "two"} {
		run, err := pttest.Record(exec.Command("./target", input), pttest.RecordOptions{Function: "parse"})
		if err != nil {
			log.Fatal(err)
		}
		trace, err := run.Encode(opts)
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(len(trace.Data), "bytes for", len(trace.Edges), "edges")
		opts.After = trace
	}
}
