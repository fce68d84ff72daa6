//go:build linux

package capture_test

import (
	"fmt"
	"log"
	"os"
	"runtime"

	"github.com/perfloom/perfloom/perf"
	"github.com/perfloom/perfloom/pt/capture"
)

func ExampleFindPMU() {
	pmu, err := capture.FindPMU(perf.Roots{})
	if err != nil {
		fmt.Println(err)
		return
	}
	fmt.Println(pmu.Filters, "address filters; MTC periods", pmu.MTCPeriods)
}

// This traces one call in the calling thread.
func ExampleCapture_Append() {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	c, err := capture.Open(perf.CurrentThread(), perf.SampleOptions{})
	if err != nil {
		log.Print(err)
		return
	}
	defer c.Close()
	os.Getenv("HOME")
	if err := c.Disable(); err != nil {
		log.Print(err)
	}
	trace, whole, err := c.Append(nil)
	fmt.Println(len(trace), whole, err)
}
