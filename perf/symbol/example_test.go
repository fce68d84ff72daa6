//go:build linux

package symbol_test

import (
	"fmt"
	"log"
	"os"
	"reflect"
	"strings"

	"github.com/perfloom/perfloom/perf/symbol"
)

// A uprobe wants a function's offset in its file.
func ExampleOpen() {
	f, err := symbol.Open("/proc/self/exe", symbol.Options{NoLines: true})
	if err != nil {
		log.Fatal(err)
	}
	s, err := f.Lookup("runtime.main")
	if err != nil {
		log.Fatal(err)
	}
	_, inFile := f.Offset(s.Addr)
	fmt.Println(s.Name, inFile)
	// Output: runtime.main true
}

func ExampleResolver_Process() {
	p, err := symbol.NewResolver(symbol.Options{}).Process(os.Getpid())
	if err != nil {
		log.Fatal(err)
	}
	pc := reflect.ValueOf(strings.Fields).Pointer()
	frames, err := p.AppendFrames(nil, uint64(pc))
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(frames[0].Function)
	// Output: strings.Fields
}

func ExampleDemangle() {
	fmt.Println(symbol.Demangle("_ZNSt6vectorIiSaIiEE9push_backERKi"))
	// Output: std::vector<int, std::allocator<int> >::push_back
}
