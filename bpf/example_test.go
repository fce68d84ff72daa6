//go:build linux && (amd64 || arm64)

package bpf_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/perfloom/perfloom/bpf"
)

// This prints which container loads which library, as it happens.
func Example() {
	tr, err := bpf.Start(bpf.Options{Cgroup: "kubepods.slice"})
	if err != nil {
		log.Print(err)
		return
	}
	defer tr.Close()

	for ev, err := range tr.Events(context.Background()) {
		if err != nil {
			log.Print(err)
		} else if ev.Op == bpf.Load {
			fmt.Printf("%.12s %d %q\n", ev.Container, ev.PID, ev.Path)
		}
	}
}

// The summary keeps up only while the events are read.
func ExampleTracer_Summary() {
	tr, err := bpf.Start(bpf.Options{
		Libraries: append(bpf.DefaultLibraries(), "libamdhip64", "librocm*"),
		Mappings:  bpf.LoaderMappings,
	})
	if err != nil {
		log.Print(err)
		return
	}
	defer tr.Close()
	go func() { log.Print(tr.Summarize(context.Background())) }() // Close ends this

	for range time.Tick(time.Minute) {
		for _, p := range tr.Summary() {
			for _, lib := range p.Libraries {
				fmt.Printf("%d has %q %q and maps %d bytes\n", p.PID, lib.Name, lib.Version, p.LiveBytes)
			}
		}
	}
}

func ExampleDefaultLibraries() {
	fmt.Println(bpf.DefaultLibraries()[:2])
	// Output: [libcuda* libnv*]
}
